"""Install micromamba from conda-forge into a directory, for machines that lack it. Needs py-rattler."""

import asyncio
import sys

import rattler


async def install(directory: str) -> None:
    packages = await rattler.solve(["conda-forge"], ["micromamba"], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(packages, directory, show_progress=False)


asyncio.run(install(sys.argv[1]))
