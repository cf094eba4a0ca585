"""Many seeds in several processes. One that crashes or hangs is replaced, and costs only its seed."""

import faulthandler
import multiprocessing
import time
from multiprocessing.connection import wait

import isobit as ib

from .report import is_fatal
from .subjects import SUBJECTS

# A GPU's driver does not survive a fork.
PROCESSES = multiprocessing.get_context("spawn")
# A process keeps the kernels that it has built, and few programs share theirs.
MOST_SEEDS = 5000


def start(plan):
    faulthandler.enable()
    ib.set_default_device(plan.device)


def work(plan, seeds, finished, compiles, pipe):
    """Counts the seeds in `finished`, and sends (seed, message, whether it needs a process to itself) for a failure."""
    start(plan)
    pipe.send(None)
    earlier = compiles.value
    for seed in seeds:
        try:
            failure = SUBJECTS[plan.draw](plan, seed).first_failure()
        except Exception as error:
            pipe.send((seed, f"as it was drawn, {type(error).__name__}: {error}", False))
        else:
            if failure:
                pipe.send((seed, str(failure), is_fatal(failure)))
                if is_fatal(failure):
                    finished.value += 1
                    return
        finished.value += 1
        compiles.value = earlier + ib.stats().compiles


def explain(plan, seed, is_crash):
    start(plan)
    subject = SUBJECTS[plan.draw](plan, seed)
    failure = None if is_crash else subject.first_failure()
    script = subject.report(failure) if failure else subject.report_crash()
    print(f"\n# seed {seed}\n{script}", flush=True)


class Worker:
    def __init__(self, plan, seeds):
        self.plan, self.seeds = plan, seeds
        self.finished, self.compiles = PROCESSES.RawValue("q", 0), PROCESSES.RawValue("q", 0)
        self.start()

    def start(self):
        self.pipe, theirs = PROCESSES.Pipe(duplex=False)
        arguments = self.plan, self.seeds[self.finished.value :][:MOST_SEEDS], self.finished, self.compiles, theirs
        self.process = PROCESSES.Process(target=work, args=arguments, daemon=True)
        self.process.start()
        theirs.close()
        self.is_ready, self.seen, self.seen_at = False, self.finished.value, time.monotonic()

    def is_done(self):
        return self.finished.value == len(self.seeds) and self.pipe.closed

    def messages(self):
        try:
            while not self.pipe.closed and self.pipe.poll():
                message = self.pipe.recv()
                self.is_ready = True
                if message:
                    yield message
        except EOFError:
            self.pipe.close()

    def failures(self):
        """Those since the last call. Starts the process again if it has ended early."""
        yield from self.messages()
        if self.finished.value != self.seen:
            self.seen, self.seen_at = self.finished.value, time.monotonic()
        hangs = time.monotonic() - self.seen_at > self.plan.patience
        if not (hangs or self.pipe.closed):
            return
        self.process.join(0 if hangs else 30)
        status = self.process.exitcode
        self.stop()
        self.pipe.close()
        if not self.is_ready:
            raise SystemExit(f"fuzz: a worker could not start on {self.plan.device}")
        if status != 0:
            seed = self.seeds[min(self.finished.value, len(self.seeds) - 1)]
            self.finished.value = min(self.finished.value + 1, len(self.seeds))
            yield seed, "its worker hung" if hangs else f"its worker crashed, with exit status {status}", True
        if not self.is_done():
            self.start()

    def stop(self):
        self.process.kill()
        self.process.join()


def run(plan):
    """Returns the number of programs that failed."""
    began = time.monotonic()
    seeds = range(plan.first_seed, plan.first_seed + plan.programs)
    workers = [Worker(plan, seeds[job :: plan.jobs]) for job in range(min(plan.jobs, plan.programs))]
    failed = {}

    def note(failures):
        for seed, message, is_crash in failures:
            failed[seed] = is_crash
            print(f"seed {seed}: {message}", flush=True)

    try:
        while (busy := [each for each in workers if not each.is_done()]) and time.monotonic() - began < plan.seconds:
            wait([worker.pipe for worker in busy], 0.5)
            for worker in busy:
                note(worker.failures())
    finally:
        for worker in workers:
            worker.stop()
            note(worker.messages())
        finished, seconds = sum(worker.finished.value for worker in workers), time.monotonic() - began
        compiles = sum(worker.compiles.value for worker in workers)
        print(
            f"{plan.device}: {finished} of {plan.programs} programs from seed {plan.first_seed} finished in "
            f"{seconds:.0f} s, with {compiles} compiles; {len(failed)} differ or fail",
            flush=True,
        )
    shrink_all(plan, sorted(failed.items())[: plan.shrink])
    return len(failed)


def shrink_all(plan, failed):
    for first in range(0, len(failed), plan.jobs):
        batch = [PROCESSES.Process(target=explain, args=(plan, *each)) for each in failed[first : first + plan.jobs]]
        for process in batch:
            process.start()
        deadline = time.monotonic() + plan.shrink_seconds + 2 * plan.patience
        for process in batch:
            process.join(max(deadline - time.monotonic(), 0))
            process.kill()
