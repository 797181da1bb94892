# Run a recipe with `uv run just RECIPE`.

# The papers' tables; `just reproduce` lists them.
mod reproduce

# List the recipes.
default:
    @just --list

# Check style in all code, and types in the source.
lint:
    ruff check .
    ruff format --check .
    mypy

# Run the tests. Triton runs in its interpreter unless there is a GPU.
test *args:
    pytest {{ args }}

# Build torch-scatter (about five minutes), then test it against the specification.
test-scatter:
    python -c "import torch_scatter" || uv pip install --no-build-isolation torch-scatter
    python -c "import torch_scatter"
    pytest -k scatter

# Install the last commit into a fresh environment, and run it outside the checkout.
test-package:
    pytest -m package tests/test_package.py

# Run the benchmarks. KGRCTL_PEERS may name a folder of peers' checkouts.
bench *args:
    pytest tests/benchmarks -o addopts=--import-mode=importlib --benchmark-only --benchmark-columns=median,min,max,rounds {{ args }}

# Make the shipped weights. Then renew card.toml beside them, and raise its version.
pretrain *options:
    kgrctl pretrain-mokgr --data fb15k237,codex-m,wn18rr --validations 1 {{ options }}
    cp "$(kgrctl show fb15k237/pretrained-mokgr --json | python -c 'import json, sys; print(json.load(sys.stdin)["path"])')/weights.h5" stages/mokgr/pretrained/shipped/

# Train and evaluate MoKGR.
mokgr data="wn18rr" *options:
    kgrctl prep {{ data }}
    kgrctl train-mokgr --data {{ data }} {{ options }}
    kgrctl eval --data {{ data }} --model mokgr

# Train and evaluate LR-GCN and its two parts.
lrgcn data="nell23k" *options:
    kgrctl prep {{ data }}
    kgrctl pretrain-gnn --data {{ data }} {{ options }}
    kgrctl pretrain-rl --data {{ data }} {{ options }}
    kgrctl train-lrgcn --data {{ data }} {{ options }}
    for model in gnn rl lrgcn; do kgrctl eval --data {{ data }} --model $model; done
