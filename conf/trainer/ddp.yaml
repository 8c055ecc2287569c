# Offline training on several processes.
defaults: [default, _self_]

devices: 2
strategy: ddp
