#!/usr/bin/env bash
# Install Locum without CUDA, in a new environment: install-cpu.sh FOLDER '.[EXTRAS]'
set -euo pipefail
folder=$(realpath "${1:?Name a new folder for the environment.}")
locum=${2:?"Say what to install, such as '.[all]'."}
[[ ! -e $folder ]] || { echo "$folder exists. Name a new folder." >&2; exit 2; }

# pip's own PyTorch for Linux needs CUDA's libraries, even on a CPU. The lock holds for all the rest.
micromamba create --yes --prefix "$folder" --override-channels --channel conda-forge \
  python=3.11 pip pytorch-cpu=2.13.0 torchvision=0.28.0
grep -v '^torch' "$(dirname "$0")/requirements.lock" > "$folder/requirements.lock"
"$folder/bin/python" -m pip install --constraint "$folder/requirements.lock" "$locum"
