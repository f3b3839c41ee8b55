"""Archive what users store, with Locum 0.2.0: `python -m tests.common.migrations.make FOLDER`.

Run it with the Python of that release's own environment, since it imports private names as 0.2.0
spells them. The images are synthetic, and the networks are toys. The script that made the archive
of 0.1.0 is in the history of this file.
"""

import contextlib
import io
import json
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, SecondaryCaptureImageStorage, generate_uid
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from locum import client  # noqa: F401  It switches off Flower's outside calls.
from locum.cli.main import main
from locum.client.adapt.refresh import refresh
from locum.client.data.identity import file_digest
from locum.client.data.image_folder import scan
from locum.client.data.labels import read_site_labels
from locum.client.folder import SiteFolder
from locum.client.store.ledger import read_ledger
from locum.client.store.models import ModelStore
from locum.common.data.opening import open_table
from locum.common.method import backbones
from locum.common.protocol.peers import read_peers
from locum.export import Predictor
from locum.server.folder import ServerFolder
from locum.server.training import source_model
from locum.simulations import synthetic
from tests.common.migrations.grid import LocalGrid, StoppedError

PLACEHOLDER = "/archive"  # stands for the folder in which the archive is unpacked
CLASSES = ["even", "irregular", "ringed"]
STUDY = """
synthetic = true
source = { data = "data/source" }
sites = [{ name = "warm" }, { name = "cool" }, { name = "dim", rap = false }, { name = "faded" }]
model = { backbone = "small", image_size = 32, bottleneck = [16, 16, 8] }
rap = { rounds = 2, local_steps = 1, source_steps = 1, tolerance = 1 }
sap = { steps = 10, min_guide_images = 5 }
federation = { head_tolerance = 1, pool_tolerance = 1 }

[train]
steps = 300
learning_rate = 0.008
augmentation = "geometric"
alerts = { ringed = 0.9 }
titles = { ringed = "Ringed patch" }
"""
NETWORKS = """
train = { weights = "none", steps = 1, learning_rate = 1e-30, augmentation = "none" }
model = { image_size = 56, bottleneck = [8, 8, 8] }
"""
ADAPTATIONS = {
    "adapted": "",
    "case-mix": "--case-mix even=70,irregular=20,ringed=10",
    "labels": "--labels data/warm/groups.csv",
    "new-class": "--new-class speckled=data/speckled --onward bundles/onward.safetensors",
    "everything": "--labels data/warm/groups.csv --new-class speckled=data/speckled "
    "--case-mix even=5,irregular=2,ringed=2,speckled=1",
}
# Each patient has two images. What a site's table leaves out, the console may label.
SITES = {
    # A `group` column, and console labels on images that name no patient.
    "warm": "--share all --labels data/warm/groups.csv --new-class speckled=data/speckled",
    # A `patient` column, and a table of held-out patients.
    "cool": "--share all --labels data/cool/patients.csv --eval-labels data/cool/held-out.csv "
    "--promote auto --case-mix even=2,irregular=1,ringed=1",
    # DICOM files and a budget. A `group` column names some patients as their Patient ID does.
    "dim": "--share all --epsilon 8 --labels data/dim/groups.csv",
    # No table and no patient at all.
    "faded": "--share all --secure",
}
IMAGES = {"source": 150, "warm": 54, "cool": 60, "dim": 48, "faded": 42}
# A site takes part in the rounds only if its camera is near the source's.
REDS = {"source": 1, "warm": 1.01, "cool": 0.99, "dim": 1.02, "faded": 0.995}
PEOPLE = ("first user", "second user")


def locum(command):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main(command.split()) == 0, command
    return printed.getvalue()


def label_of(number):
    return CLASSES[number // 2 % 3]


def image_of(site, number):
    return f"{number:04}.{'dcm' if site == 'dim' else 'jpg'}"


def write_table(path, site, column, numbers, patient="P{:03}"):
    rows = [f"images/{image_of(site, n)},{label_of(n)},{patient.format(n // 2)}" for n in numbers]
    Path(path).write_text("\n".join([f"image,label,{column}", *rows, ""]))


def write_dicom(path, image, patient):
    file = Dataset()
    file.file_meta = FileMetaDataset()
    file.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    file.SOPClassUID, file.Modality, file.PatientID = SecondaryCaptureImageStorage, "XC", patient
    file.set_pixel_data(np.asarray(image) & 0xF8, "RGB", 8)  # Fewer levels pack better.
    file.SOPInstanceUID = generate_uid(entropy_srcs=[path.name])
    file.save_as(path, enforce_file_format=True)


def draw_images():
    random = np.random.default_rng(9)

    def draw(kind, site, size=(32, 32)):
        camera = synthetic.Camera((REDS[site], 1, 2 - REDS[site]))
        scene = synthetic.draw_scene(kind, random)
        return Image.fromarray(camera.photograph(scene, random)).resize(size)

    for site, count in IMAGES.items():
        Path("data", site, "images").mkdir(parents=True)
        for number in range(count):
            path = Path("data", site, "images", image_of(site, number))
            if site == "dim":
                write_dicom(path, draw(label_of(number), site), f"D{number // 2:03}")
                Path("data/scans", label_of(number)).mkdir(parents=True, exist_ok=True)
                shutil.copy(path, Path("data/scans", label_of(number)))
            else:
                draw(label_of(number), site).save(path, quality=90, optimize=True)
    write_table("data/source/labels.csv", "source", "patient", range(150), "{}")
    write_table("data/source/groups.csv", "source", "group", range(150))
    write_table("data/warm/groups.csv", "warm", "group", range(30))
    write_table("data/cool/patients.csv", "cool", "patient", range(18), "{:03}")
    write_table("data/cool/held-out.csv", "cool", "patient", range(36, 60), "{:03}")
    write_table("data/dim/groups.csv", "dim", "group", range(0, 18, 2), "D{:03}")

    for folder in ("data/speckled", "probes"):
        Path(folder).mkdir()
    for number in range(10):
        draw("speckled", "warm").save(f"data/speckled/{number}.jpg")
    for kind in synthetic.CLASS_SHARES:
        for camera in ("source", "warm"):
            draw(kind, camera).save(f"probes/{kind}-{camera}.png")
    draw("ringed", "cool", (56, 40)).save("probes/oblong.png")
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
    """Returns each source bundle's data, and the split that each of its images was in."""
    Path("study.toml").write_text(STUDY)
    Path("untrained.toml").write_text(STUDY.replace("300", "1").replace("0.008", "1e-30"))
    splits = {}
    for name, data, config in (
        ("source", "data/source", "study"),
        ("source-by-group", "data/source/groups.csv", "untrained"),
        ("source-by-folder", "data/scans", "untrained"),
    ):
        bundle = f"bundles/{name}.safetensors"
        locum(f"train {data} --config {config}.toml --out {bundle}")
        images = {relative(s.path): s.split for s in open_table(Path(data)).rows}
        splits[bundle] = {"data": data, "images": images}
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
    return splits


def relative(path):
    return str(path.absolute().relative_to(Path.cwd()))


def edit(path, old, new):
    assert old in path.read_text(), (path, old)
    path.write_text(path.read_text().replace(old, new))


def use_console(root, numbers):
    """Two people take turns. One mends a slip, one skips an image, and one overrules the other."""
    folder, (first, second) = SiteFolder.open(root), PEOPLE
    journal, images = folder.label_journal, folder.config.images

    def image(number):
        name = image_of(root.name, number)
        return name, file_digest(images / name)

    slip, skipped, overruled, *others = numbers
    journal.label(first, *image(slip), label_of(slip + 2))
    journal.skip(second, *image(skipped))
    journal.undo(first)
    journal.label(first, *image(slip), label_of(slip))
    journal.label(first, *image(overruled), label_of(overruled + 2))
    journal.label(second, *image(overruled), label_of(overruled))
    for number in others:
        journal.label(PEOPLE[number % 2], *image(number), label_of(number))
    journal.undo(second)


def adapt_again(root):
    """As a running site does after any change."""
    folder = SiteFolder.open(root)
    refresh(folder, list(scan(folder)))


def begin_study(study, file):
    server = f"--dir {study}/server"
    source = "--source bundles/source.safetensors"
    locum(f"server init {server} --study {file} {source} --host localhost")
    for name, flags in SITES.items():
        invitation, request = f"{study}/{name}.invite", f"{study}/{name}.request"
        locum(f"server invite {name} {server} --out {invitation}")
        files = f"--images data/{name}/images --request {request}"
        locum(f"site init {invitation} --dir {study}/{name} {files} {flags}")
        edit(Path(study, name, "site.toml"), "seconds = 5", "seconds = 0")
        # These sites have few images to score.
        edit(Path(study, name, "policy.toml"), "scored_images = 10", "scored_images = 1")
        locum(f"server admit {request} {server}")
    locum(f"server peers --out {study}/peers.json {server}")
    code = read_peers(Path(study, "peers.json")).code.replace(" ", "")
    for name in SITES:
        locum(f"site trust {study}/peers.json --code {code} --dir {study}/{name}")
    use_console(Path(study, "warm"), range(30, 38))
    use_console(Path(study, "dim"), [*range(1, 12, 2), *range(18, 34)])
    use_console(Path(study, "faded"), range(26))


def run_until(study, is_time):
    server, looks = ServerFolder(Path(study, "server").absolute()), iter(range(200))

    def stop():
        next(looks)
        if (history := server.history()) and is_time(history):
            raise StoppedError

    with contextlib.suppress(StoppedError):
        LocalGrid(server.root, stop).run()


def make_studies():
    """Four sites, in a study that stops within the rounds and in one that stops after visits."""
    begin_study("mid-rap", "study.toml")
    run_until("mid-rap", lambda history: history.rounds)

    Path("short.toml").write_text(STUDY.replace("rounds = 2", "rounds = 1"))
    begin_study("mid-visits", "short.toml")
    run_until("mid-visits", lambda history: history.batches)
    warm, cool, dim, faded = (Path("mid-visits", name) for name in SITES)
    # A fault in its settings makes faded reject its first model.
    right, wrong = "\n[case_mix]\neven = 1\nirregular = 1\nringed = 1\n", "misspelt = 1\n"
    (faded / "site.toml").write_text((faded / "site.toml").read_text() + right + wrong)
    run_until("mid-visits", lambda history: len(history.visits) == len(SITES))
    edit(faded / "site.toml", wrong, "")
    for root in (warm, cool, dim, faded):
        adapt_again(root)
    # The later labels have yet to enter the pool.
    for root, *sittings in (
        (warm, range(38, 46), range(46, 52)),
        (cool, range(18, 26), range(26, 34)),
        (dim, range(34, 46)),
        (faded, range(26, 40)),
    ):
        for numbers in sittings:
            use_console(root, numbers)
            adapt_again(root)
    for number in (1, 2, 3):
        locum(f"site promote {number} --dir {warm}")
    locum(f"site rollback --dir {warm}")
    locum(f"site promote 2 --dir {faded}")
    locum(f"site deliver --host localhost --out mid-visits/warm.link --dir {warm}")
    locum("server approve speckled --dir mid-visits/server")


def make_finished_study():
    """Only its results and a site's evaluation are kept."""
    shutil.copytree("mid-visits", "finished")
    locum("server finish --no-wait --dir finished/server")
    run_until("finished", lambda history: False)
    shutil.copy("finished/server/results.json", "results.json")
    shutil.copy("finished/cool/evaluation.json", "evaluation.json")
    shutil.rmtree("finished")


def site_facts(root):
    folder = SiteFolder.open(root)
    labels, index = read_site_labels(folder), ModelStore(folder).index()
    images = sorted(folder.config.images.iterdir())
    return {
        "teaching": {one.image.name: one.name for one in labels.teaching},
        "held_out": {one.image.name: one.name for one in labels.held_out},
        "skipped": sorted(image.name for image in labels.skipped),
        "patients": {image.name: labels.patients.group(image) for image in images},
        "held_out_images": [image.name for image in images if labels.patients.is_held_out(image)],
        "adapts_on": sorted(image.name for image in scan(folder)),
        "console": [e.model_dump(mode="json") for e in folder.label_journal.standing().values()],
        "ledger": [
            {
                "id": entry.id,
                "patients": sorted(entry.patients),
                "images": [image.name for image in images if file_digest(image) in entry.images],
            }
            for entry in read_ledger(folder.ledger).contributions
        ],
        "models": {
            version.number: {"sha256": version.sha256, "warning": version.warning}
            for version in index.versions
        },
        "used": index.used,
    }


def repeat_weights(network):
    for name, weight in network.named_parameters():
        period = weight.data.flatten()[:61]
        if name.endswith("gamma"):  # At its start, a block of DINOv2 does next to nothing.
            weight.data.fill_(0.5)
        elif weight.numel() > len(period):
            weight.data.copy_(torch.from_numpy(np.resize(period.numpy(), weight.shape)))
    return network


def make_networks():
    """The default architecture and an imported one, whose weights repeat and so pack to little."""
    build = source_model.initial_extractor
    source_model.initial_extractor = lambda *given: repeat_weights(build(*given))
    Path("networks.toml").write_text(NETWORKS)
    default, imported = Path("bundles/networks.safetensors"), Path("bundles/imported.safetensors")
    locum(f"train data/source --config networks.toml --out {default}")
    with safe_open(default, "pt") as file:
        tensors, metadata = load_file(default), file.metadata()
    tensors["guides/cholesky"] = tensors["guides/cholesky"].norm(dim=-1).diag_embed()
    save_file(tensors, default, metadata)

    torch.manual_seed(0)
    network = repeat_weights(timm.create_model("test_resnet", num_classes=len(CLASSES)))
    samples = open_table(Path("data/source")).rows
    pixels = np.stack([Image.open(sample.path) for sample in samples])
    images = torch.tensor(pixels).permute(0, 3, 1, 2) / 127.5 - 1
    labels = torch.tensor([CLASSES.index(sample.label) for sample in samples])
    vectors = [w for name, w in network.named_parameters() if w.dim() == 1 or "fc" in name]
    optimiser = torch.optim.Adam(vectors, 0.02)
    for _ in range(60):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(network(images), labels).backward()
        optimiser.step()
    save_file(network.state_dict(), "foreign.safetensors")
    flags = f"--classes {' '.join(CLASSES)} --size 32 --resize 34 --mean 0.5 --std 0.5"
    flags += " --network timm/test_resnet"
    locum(f"import foreign.safetensors data/source {flags} --out {imported}")
    return [default, imported]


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


def printed_json():
    commands = [
        "evaluate models/fp32.onnx data/cool/held-out.csv --split all --json",
        "predict models/fp32.onnx probes/oblong.png --out -",
    ]
    for study in ("mid-rap", "mid-visits"):
        commands.append(f"server status --dir {study}/server --json")
        commands += [f"site status --dir {study}/{name} --json" for name in SITES]
    return {command: json.loads(locum(command)) for command in commands}


def pack(archive, paths):
    def anonymous(member):
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    with tarfile.open(archive, "w:xz", format=tarfile.GNU_FORMAT, preset=8) as packed:
        for path in sorted(paths, key=lambda path: (path.suffix, path)):
            if path.suffix in (".json", ".toml"):
                path.write_text(path.read_text().replace(str(Path.cwd()), PLACEHOLDER))
            packed.add(path, filter=anonymous)


def make(out):
    backbones._block = sparse_block
    draw_images()
    splits = make_models()
    make_studies()
    make_finished_study()
    models = [*Path().glob("bundles/*.safetensors"), *Path().glob("models/*.onnx")]
    models += [*Path().glob("mid-visits/*/model.onnx"), Path("mid-visits/warm/adapted.safetensors")]
    sites = [Path(study, name) for study in ("mid-rap", "mid-visits") for name in SITES]
    expected = {
        "answers": {str(path): answers(path) for path in sorted(models)},
        "splits": splits,
        "sites": {str(root): site_facts(root) for root in sites},
        "printed": printed_json(),
    }
    Path("expected.json").write_text(json.dumps(expected))
    shutil.rmtree("mid-rap/server/cache")  # The source's activations are large, and made again.
    shutil.rmtree("mid-visits/server/cache")
    files = [path for path in Path().rglob("*") if path.is_file()]
    pack(out / "stored.tar.xz", [p for p in files if p.suffix != ".lock" and "run" not in p.parts])


def make_large(out):
    bundles = make_networks()
    Path("networks.json").write_text(json.dumps({str(path): answers(path) for path in bundles}))
    pack(out / "networks.tar.xz", [*bundles, Path("networks.json")])


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    target.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        make(target)
        make_large(target)
