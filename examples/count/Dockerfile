# An image for SageMaker, without Python or the toolkit. Build it from the top of the repository.
FROM docker.io/library/busybox
COPY dist/spotter /usr/local/bin/train
COPY examples/count /opt/ml/code
ENV SAGEMAKER_PROGRAM=train.sh
