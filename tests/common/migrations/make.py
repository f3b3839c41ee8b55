"""Archive what users store, with a released Locum: `python -m tests.common.migrations.make FOLDER`.

Run it with the Python of that release's own environment. It drives the command line, and imports
a few private names as 0.1.0 spells them. The images are synthetic, and the networks are toys.
"""

import argparse
import contextlib
import io
import json
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from locum import client  # noqa: F401  It switches off Flower's outside calls.
from locum.cli.main import build_parser, main
from locum.common.method import backbones
from locum.export import Predictor
from locum.server import training
from locum.simulations import synthetic
from tests.common.migrations.grid import LocalGrid, StoppedError

PLACEHOLDER = "/archive"  # stands for the folder in which the archive is unpacked
STUDY = """
synthetic = true
source = { data = "data/source", withhold = ["speckled"] }
sites = [{ name = "warm" }, { name = "cool" }, { name = "dim", rap = false }]
model = { backbone = "small", image_size = 32, bottleneck = [16, 16, 8] }
rap = { rounds = 2, local_steps = 1, source_steps = 1, tolerance = 1 }
sap = { steps = 10, adapter = "never", max_distance = 100, min_guide_images = 5, margin = 0 }
increment = { steps = 10 }
federation = { head_tolerance = 1 }

[train]
steps = 300
learning_rate = 0.008
augmentation = "geometric"
alerts = { ringed = 0.9 }
titles = { ringed = "Ringed patch" }
site_bias = { irregular = 0.5 }
"""
NETWORKS = """
train = { weights = "none", companion_weights = "none", steps = 1, learning_rate = 1e-30 }

[model]
backbone = "resnet18"
backbone_size = 32
companion = "facebook/dinov2-small"
image_size = 56
bottleneck = [8, 8, 8]
"""
ADAPTATIONS = {
    "adapted": "",
    "adapter": "--config adapter.toml",
    "case-mix": "--case-mix even=70,irregular=20,ringed=10",
    "labels": "--labels data/labels.csv",
    "new-class": "--new-class speckled=data/speckled --onward bundles/onward.safetensors",
    "everything": "--config adapter.toml --labels data/labels.csv "
    "--new-class speckled=data/speckled --case-mix even=5,irregular=2,ringed=2,speckled=1",
}


def locum(command):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main(command.split()) == 0, command
    return printed.getvalue()


def draw_images():
    for seed, (name, count) in enumerate(
        {"source": 150, "warm": 48, "cool": 32, "dim": 32}.items()
    ):
        camera, random = synthetic.CAMERAS[name], np.random.default_rng(seed)
        synthetic.write_site(Path("data", name), camera, count, random, 32)
    rows = [line.split(",") for line in Path("data/warm/labels.csv").read_text().split()[1:]]
    known = [f"{Path(image).name},{label}" for image, label, _ in rows if label != "speckled"]
    Path("data/labels.csv").write_text("\n".join(["image,label", *known[:24]]))

    random = np.random.default_rng(9)

    def draw(kind, camera):
        scene = synthetic.draw_scene(kind, random)
        return Image.fromarray(synthetic.CAMERAS[camera].photograph(scene, random))

    for folder in ("data/speckled", "probes"):
        Path(folder).mkdir()
    for number in range(10):
        draw("speckled", "warm").resize((32, 32)).save(f"data/speckled/{number}.jpg")
    for kind in synthetic.CLASS_SHARES:
        for camera in ("source", "warm"):
            draw(kind, camera).resize((32, 32)).save(f"probes/{kind}-{camera}.png")
    draw("ringed", "cool").resize((56, 40)).save("probes/oblong.png")
    Image.new("RGB", (32, 32), "blue").save("probes/blank.png")


def sparse_block(*shape, block=backbones._block):
    """With seven weights in eight held at zero, a file packs to a fraction."""
    layers = block(*shape)
    weight = layers[0].weight
    mask = torch.rand(weight.shape, generator=torch.Generator().manual_seed(0)) < 1 / 8
    weight.data *= mask
    weight.register_hook(lambda gradient: gradient * mask)
    return layers


def make_models():
    Path("study.toml").write_text(STUDY)
    Path("adapter.toml").write_text(STUDY.replace('"never"', '"always"'))
    locum("train data/source-classes.csv --config study.toml --out bundles/source.safetensors")
    common = "data/warm/images --site warm --no-cache --config study.toml"
    for name, flags in ADAPTATIONS.items():
        locum(f"adapt bundles/source.safetensors {common} {flags} --out bundles/{name}.safetensors")
    locum(
        "adapt bundles/onward.safetensors data/cool/images --site cool --no-cache "
        "--config study.toml --out bundles/second-site.safetensors"
    )
    export = "export bundles/everything.safetensors"
    locum(f"{export} --out models/fp32.onnx --validate data/source --split all")
    locum("export bundles/source.safetensors --out models/int8.onnx --int8 data/source/images")


def make_studies():
    """Three sites, in a study that stops within RAP and in one that stops after a visit."""
    Path("short.toml").write_text(STUDY.replace("rounds = 2", "rounds = 1"))
    for study, file, is_time in (
        ("mid-rap", "study.toml", lambda status: status["rounds_done"]),
        ("mid-visits", "short.toml", lambda status: status["visited"]),
    ):
        server = f"--dir {study}/server"
        source = "--source bundles/source.safetensors"
        locum(f"server init {server} --study {file} {source} --host localhost")
        for name, flags in {
            "warm": "--share all --new-class speckled=data/speckled",
            "cool": "--share updates,head --case-mix even=2,irregular=1,ringed=1 --promote auto",
            "dim": "--share metrics --eval-labels data/dim/labels.csv",
        }.items():
            invitation, request = f"{study}/{name}.invite", f"{study}/{name}.request"
            locum(f"server invite {name} {server} --out {invitation}")
            files = f"--images data/{name}/images --request {request}"
            locum(f"site init {invitation} --dir {study}/{name} {files} {flags}")
            config = Path(study, name, "site.toml")
            config.write_text(config.read_text().replace("seconds = 5.0", "seconds = 0.0"))
            policy = config.with_name("policy.toml")  # These sites have few images to score.
            policy.write_text(policy.read_text().replace("scored_images = 10", "scored_images = 1"))
            locum(f"server admit {request} {server}")

        def stop(server=server, is_time=is_time):
            if is_time(json.loads(locum(f"server status {server} --json"))):
                raise StoppedError

        with contextlib.suppress(StoppedError):
            LocalGrid(Path(study, "server").absolute(), stop).run()
    locum("server approve speckled --dir mid-visits/server")


def make_finished_study():
    """Only its results are kept."""
    shutil.copytree("mid-visits", "finished")

    def finish():
        if "dim" in json.loads(locum("server status --dir finished/server --json"))["visited"]:
            locum("server finish --no-wait --dir finished/server")

    LocalGrid(Path("finished/server").absolute(), finish).run()
    shutil.copy("finished/server/results.json", "results.json")
    shutil.rmtree("finished")


def make_networks():
    """A bundle of the real architectures, whose weights repeat so that 120 MB pack to little."""

    def repeating(recipe, build=training.initial_extractor):
        extractor = build(recipe)
        for name, weight in extractor.named_parameters():
            period = weight.data.flatten()[:61]
            if name.endswith("gamma"):  # At its start, a block of DINOv2 does next to nothing.
                weight.data.fill_(0.5)
            elif weight.numel() > len(period):
                weight.data.copy_(torch.from_numpy(np.resize(period.numpy(), weight.shape)))
        return extractor

    training.initial_extractor = repeating
    Path("networks.toml").write_text(NETWORKS)
    path = "bundles/networks.safetensors"
    locum(f"train data/source --config networks.toml --out {path}")
    with safe_open(path, "pt") as file:
        tensors, metadata = load_file(path), file.metadata()
    tensors["guides/cholesky"] = tensors["guides/cholesky"].norm(dim=-1).diag_embed()
    save_file(tensors, path, metadata)
    return Path(path)


def answers(path):
    """What a model, or a bundle once it is exported, says of each probe."""
    with tempfile.TemporaryDirectory() as scratch:
        if path.suffix != ".onnx":
            locum(f"export {path} --out {scratch}/model.onnx")
            path = Path(scratch, "model.onnx")
        predictor = Predictor(path)
    probes = sorted(Path("probes").iterdir())
    size = (predictor.manifest.model.image_size,) * 2
    pixels = np.stack([Image.open(p).resize(size, Image.Resampling.NEAREST) for p in probes])
    return {
        "size": size,
        "distances": predictor.run(pixels)[1].tolist(),
        "results": [
            {**vars(result), "path": str(result.path)} for result in predictor.predict(probes)
        ],
    }


def command_lines(parser, words=()):
    """For each command, its shortest line, and that line with each flag and each choice."""
    families = [a for a in parser._actions if isinstance(a, argparse._SubParsersAction)]
    if families:
        members = families[0].choices.items()
        return [line for name, p in members for line in command_lines(p, (*words, name))]

    def spellings(action):
        sample = "a=1" if "=" in str(action.metavar) else "1"
        values = [[]] if action.nargs == 0 else [[str(c)] for c in action.choices or [sample]]
        flags = [[flag] for flag in action.option_strings] or [[]]
        return [flag + value for flag in flags for value in values]

    actions = [a for a in parser._actions if a.dest != "help"]
    shortest = [*words, *(word for a in actions if a.required for word in spellings(a)[0])]
    longer = [shortest + more for a in actions if not a.required for more in spellings(a)]
    for line in (shortest, *longer):
        build_parser().parse_args(line)
    return [" ".join(line) for line in (shortest, *longer)]


def printed_json():
    commands = (
        "evaluate models/fp32.onnx data/warm --json",
        "evaluate bundles/source.safetensors data/source-classes.csv --split val --json",
        "predict models/fp32.onnx probes/oblong.png --out -",
        "server status --dir mid-visits/server --json",
        "site status --dir mid-visits/warm --json",
    )
    return {command: json.loads(locum(command)) for command in commands}


def pack(archive, paths):
    def anonymous(member):
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    with tarfile.open(archive, "w:xz", format=tarfile.GNU_FORMAT, preset=6) as packed:
        for path in sorted(paths, key=lambda path: (path.suffix, path)):
            if path.suffix in (".json", ".toml"):
                path.write_text(path.read_text().replace(str(Path.cwd()), PLACEHOLDER))
            packed.add(path, filter=anonymous)


def make(out):
    backbones._block = sparse_block
    draw_images()
    rows = Path("data/source/labels.csv").read_text().split()
    kept = [f"source/{row}" for row in rows[1:] if "speckled" not in row]
    Path("data/source-classes.csv").write_text("\n".join([rows[0], *kept]))
    make_models()
    make_studies()
    make_finished_study()
    shutil.copytree(Path(synthetic.__file__).with_name("studies"), "shipped")
    models = [*Path().glob("bundles/*.safetensors"), *Path().glob("models/*.onnx")]
    models += [Path("mid-visits/warm/model.onnx"), Path("mid-visits/warm/adapted.safetensors")]
    expected = {
        "answers": {str(path): answers(path) for path in sorted(models)},
        "command_lines": command_lines(build_parser()),
        "printed": printed_json(),
    }
    Path("expected.json").write_text(json.dumps(expected))
    files = [path for path in Path().rglob("*") if path.is_file()]
    pack(out / "stored.tar.xz", [p for p in files if "lock" not in p.name and "run" not in p.parts])
    bundle = make_networks()
    Path("networks.json").write_text(json.dumps(answers(bundle)))
    pack(out / "networks.tar.xz", [bundle, Path("networks.json")])


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    target.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        make(target)
