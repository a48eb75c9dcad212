"""Which generator objectives `minimize` keeps between trials."""

from fabolas_botorch.tuning._outcome import Outcome
from fabolas_botorch.tuning._training import Training
from fabolas_botorch.tuning._tuner import Tuner, restrict_resuming
from fabolas_botorch.tuning.records._history import Trial


class Paused:
    """The most promising trainings that have epochs left. The tuner resumes no others."""

    def __init__(self, tuner: Tuner, most: int) -> None:
        self.tuner, self.most = tuner, most
        self.trainings: dict[int, Training] = {}
        restrict_resuming(tuner, [], most)

    def take(self, trial: Trial) -> Training | None:
        return self.trainings.pop(trial.resumes.id, None) if trial.resumes else None

    def put(self, trial: Trial, outcome: Outcome) -> None:
        """After the trial is told."""
        if outcome.training is None:
            return
        self.trainings[trial.id] = outcome.training
        kept = restrict_resuming(self.tuner, list(self.trainings), self.most)
        for id in self.trainings.keys() - kept:
            self.trainings.pop(id).close()

    def close(self) -> None:
        while self.trainings:
            self.trainings.popitem()[1].close()
