"""Installs conda-forge's MinIO and Valkey servers, which Debian 12 lacks, into the folder given."""

import asyncio
import sys

from rattler import VirtualPackage, install, solve


async def main(folder: str) -> None:
    records = await solve(["conda-forge"], ["minio-server", "valkey-server"], virtual_packages=VirtualPackage.detect())
    await install(records, folder, show_progress=False)


asyncio.run(main(sys.argv[1]))
