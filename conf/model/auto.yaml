# counts or exponential for finite observations, and otherwise gaussian.
defaults: [gaussian, _self_]

name: auto
