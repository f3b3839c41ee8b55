#!/usr/bin/env bash
# Prepare the study of compose.yaml, on synthetic images, as a coordinator and three hospitals would.
set -euo pipefail
cd "$(dirname "$0")/../.."

# on SERVICE PROGRAM [ARGUMENT...]
on() { docker compose run --rm -T --entrypoint "$2" "$1" "${@:3}"; }
# put SERVICE FILE < CONTENT
put() { on "$1" tee "$2" > /dev/null; }
# draw SERVICE CAMERA: 400 images and their labels.csv, in a folder of the camera's name
draw() {
  on "$1" python -c "
import numpy, pathlib
from locum.simulations.synthetic import CAMERAS, write_site
write_site(pathlib.Path('$2'), CAMERAS['$2'], 400, numpy.random.default_rng(list(b'$2')))"
}

docker compose build
draw server source
for file in model.toml study.toml; do put server "$file" < "examples/compose/$file"; done
on server locum train source --config model.toml --out source.safetensors
on server locum server init --study study.toml --source source.safetensors --host server

for site in warm cool dim; do
  draw "$site" "$site"
  on server locum server invite "$site" --out "$site.invite"
  on server cat "$site.invite" | put "$site" invite
  on "$site" locum site init invite --images "$site/images" --eval-labels "$site/labels.csv" \
    --share updates,metrics --request request
  on "$site" cat request | put server "$site.request"
  on server locum server admit "$site.request"
done
