"""30 beds at 90% load in Cimba. Prints the CPU seconds for one patient, without the time to compile.

First with a process for each patient; then with a counter and no patients, which is as cheap as it gets.
"""

import math
import time

import cimba
from cimba import inputs

RATE, DAYS = 27 / 7.4, 100_000
SPREAD = math.sqrt(math.log1p((8.6 / 7.4) ** 2))


class Door(cimba.Model):
    gap: cimba.Input[float] = inputs.dist.exponential(mean=1 / RATE)
    stay: cimba.Input[float] = inputs.dist.lognormal(mean=math.log(7.4) - SPREAD**2 / 2, sigma=SPREAD)
    mean_wait: cimba.Output[float]


class Patient(cimba.Model):
    ward: cimba.Ref["Patients"]

    @cimba.process
    def visit(self):
        arrived = cimba.now()
        self.ward.beds.acquire(1)
        self.ward.waited += cimba.now() - arrived
        cimba.hold(self.ward.stay.next())
        self.ward.beds.release(1)
        cimba.release(self)


class Patients(Door):
    beds: cimba.Resource = cimba.Resource(capacity=30)
    waited: float = 0.0

    @cimba.process
    def door(self):
        while True:
            cimba.hold(self.gap.next())
            cimba.spawn(Patient, ward=self)

    @cimba.on_end
    def measure(self):
        self.mean_wait = self.waited / (RATE * DAYS)


class Counter(Door):
    queue: cimba.Container

    @cimba.process
    def door(self):
        while True:
            cimba.hold(self.gap.next())
            self.queue.put(1)

    @cimba.process(copies=30)
    def bed(self):
        while True:
            self.queue.get(1)
            cimba.hold(self.stay.next())

    @cimba.on_end
    def measure(self):
        self.mean_wait = self.queue.mean_level() / RATE


if __name__ == "__main__":
    for ward in (Patients(), Counter()):
        for days in (10, DAYS):
            start = time.process_time()
            results = cimba.Experiment(ward, replications=1, window=cimba.Window(duration=days), seed=1).run(
                workers=1
            )
        print((time.process_time() - start) / (RATE * DAYS))
        assert 1 < cimba.analysis.summary(results[ward].mean_wait).mean[0] < 1.6
