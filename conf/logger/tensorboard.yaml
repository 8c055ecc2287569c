# A logger's save_dir is the run's folder, unless you give one.
tensorboard:
  _target_: lightning.pytorch.loggers.TensorBoardLogger
  name: ""
  version: ""
  default_hp_metric: false
