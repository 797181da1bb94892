"""Ship the top-level datasets.toml inside the package. All else is in pyproject.toml."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithRegistry(build_py):
    def run(self) -> None:
        super().run()
        if not self.editable_mode:
            self.copy_file("datasets.toml", Path(self.build_lib, "kgrctl_stages", "prep"))


setup(cmdclass={"build_py": BuildWithRegistry})
