epochs: 3
optimizer:
  lr: 0.1
checkpoint_dir: ${oc.env:SPOTTER_CHECKPOINT_DIR,checkpoints}
