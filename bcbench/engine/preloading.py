"""Imports modules in a thread while this process is idle, waiting for its workers."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Self

from bcbench.engine.progress import Observer, Progress


class Preloader:
    """Wraps an observer, and starts `import_modules` at the first step. The main thread has no imports left by then.

    An exception from `import_modules` is dropped, because the import fails again where its module is used.
    """

    def __init__(self, observer: Observer, import_modules: Callable[[], None] | None) -> None:
        self.observer = observer
        self.pending_import = import_modules
        self.thread_pool = ThreadPoolExecutor(1)

    def report_progress(self, progress: Progress) -> None:
        self.observer(progress)
        if progress.total_count and self.pending_import:
            self.thread_pool.submit(self.pending_import)
            self.pending_import = None

    def wait(self) -> None:
        """Wait for the import if it has started, and otherwise cancel it."""
        self.pending_import = None
        self.thread_pool.shutdown()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.wait()
