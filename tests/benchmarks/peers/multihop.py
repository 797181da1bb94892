"""Time a checkout of MultiHopKG in its own loops, without reward shaping.

Usage: python multihop.py CHECKOUT DATA BATCHES
"""

import sys
from pathlib import Path

import torch
from harness import GPU, peak_gb, prepare, run, timed, write

SETTINGS = """--data_dir data --model_dir . --model point --bandwidth 400
--use_action_space_bucketing
--entity_dim 200 --relation_dim 200 --history_dim 200 --history_num_layers 3 --num_rollouts 20
--num_rollout_steps 3 --bucket_interval 10 --num_epochs 1 --batch_size 128 --train_batch_size 128
--learning_rate 0.001 --baseline n/a --grad_norm 0 --emb_dropout_rate 0.3 --ff_dropout_rate 0.1
--action_dropout_rate 0.5 --beta 0.02 --beam_size 128 --train"""
BEAM_BATCH = 64 if GPU else 16


def main(checkout, data, batches):
    dataset = prepare(checkout, data)
    sys.argv, torch.Tensor.byte = ["peer", *SETTINGS.split()], torch.Tensor.bool
    torch.cuda.set_device = lambda _: None
    splits = {"train.triples": dataset.train, "dev.triples": dataset.valid}
    for name, triples in (splits | {"raw.kb": dataset.train, "test.triples": dataset.test}).items():
        write(f"data/{name}", triples[:, [0, 2, 1]])
    degrees = enumerate(dataset.degree.tolist())  # they stand in for PageRank
    Path("data/raw.pgrk").write_text("".join(f"{name}: {n}\n" for name, n in degrees if n))
    from src import data_utils, experiments
    from src.eval import hits_and_ranks

    experiments.process_data()
    walker = experiments.construct_model(experiments.args).cuda()
    walker.save_checkpoint = lambda **_: None
    indices = "data/entity2id.txt", "data/relation2id.txt"
    train = data_utils.load_triples("data/train.triples", *indices, add_reverse_relations=True)
    valid = data_utils.load_triples("data/dev.triples", *indices)

    def spread(triples, count):
        return triples[:: len(triples) // count][:count]

    def search(triples):
        walker.eval()
        walker.batch_size = BEAM_BATCH
        with torch.no_grad():
            hits_and_ranks(triples, walker.forward(triples), walker.kg.all_objects)

    walker.run_train(spread(train, 128), valid)
    trained, searched = (
        spread(train, 128 * int(batches)),
        spread(valid, 2 * BEAM_BATCH * int(batches)),
    )
    rates = {"trained": len(trained) / timed(lambda: walker.run_train(trained, valid))}
    rates["evaluated"] = len(searched) / timed(lambda: search(searched))
    return rates | {"peak_gb": peak_gb()}


if __name__ == "__main__":
    run(main)
