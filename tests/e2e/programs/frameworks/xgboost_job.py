import crash
import numpy
import xgboost


class Watcher(xgboost.callback.TrainingCallback):
    def after_iteration(self, model, *_):
        # TrainingCheckPoint skips the first round.
        save = model.num_boosted_rounds() - 1
        if save and crash.approach(save):
            # Each round adds a tree, so even this stump is longer than the save before it.
            crash.die_at_byte(len(model.save_raw()) - 100)


def train(folder):
    features = numpy.random.default_rng(0).normal(size=(256, 8))
    data = xgboost.DMatrix(features, features.sum(axis=1))
    saves = sorted(folder.iterdir())
    model = xgboost.Booster(model_file=saves[-1]) if saves else None
    rounds = model.num_boosted_rounds() if saves else 0
    model = xgboost.train(
        {"nthread": 1},
        data,
        crash.SAVES + 1 - rounds,
        xgb_model=model,
        callbacks=[Watcher(), xgboost.callback.TrainingCheckPoint(folder, interval=1)],
    )
    return max(rounds - 1, 0), model.get_dump()


crash.main(train)
