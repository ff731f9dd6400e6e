import crash
import keras
import numpy


def train(folder):
    keras.utils.set_random_seed(0)
    data = numpy.random.normal(size=(8, 64))
    model = keras.Sequential([keras.Input([64]), keras.layers.Dense(64)])
    model.compile("adam", "mse")
    done = 0
    if crash.VARIANT == "backup":
        saver = keras.callbacks.BackupAndRestore(str(folder / "backup"))
    else:
        path = folder / "model.keras"
        saver = keras.callbacks.ModelCheckpoint(path)
        if path.exists():
            model = keras.models.load_model(path)
            done = int(model.optimizer.iterations.numpy())

    def on_epoch_begin(epoch, _):
        if crash.approach(epoch + 1):
            crash.die_at_byte(20_000)

    callbacks = [saver, keras.callbacks.LambdaCallback(on_epoch_begin=on_epoch_begin)]
    history = model.fit(
        data,
        data,
        epochs=crash.SAVES,
        initial_epoch=done,
        callbacks=callbacks,
        shuffle=False,
        verbose=0,
    )
    return history.epoch[0], [weights.tolist() for weights in model.get_weights()]


crash.main(train)
