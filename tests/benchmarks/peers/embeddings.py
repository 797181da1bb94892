"""Train PyKEEN's ComplEx in its 1-N loop, with inverse triples and cross-entropy.

Usage: python embeddings.py CHECKOUT DATA SECONDS. PyKEEN comes from its package, not the checkout.
"""

import torch
from harness import DEVICE, GPU, learn, prepare, run

BATCH = 1024 if GPU else 256


def main(checkout, data, seconds):
    dataset = prepare(checkout, data)
    from pykeen.models import ComplEx
    from pykeen.training import LCWATrainingLoop
    from pykeen.triples import CoreTriplesFactory

    triples = dataset.directed(dataset.train).cpu()
    factory = CoreTriplesFactory(triples, dataset.entities, 2 * dataset.relations)
    how = {"embedding_dim": 64, "loss": "crossentropy", "regularizer": None, "random_seed": 0}
    how |= dict.fromkeys(["entity_initializer", "relation_initializer"], "xavier_normal")
    model = ComplEx(triples_factory=factory, **how).to(DEVICE)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    loop = LCWATrainingLoop(model=model, triples_factory=factory, optimizer=optimizer)

    def batches():
        while True:
            yield from loop._create_training_data_loader(
                factory, sampler=None, batch_size=BATCH, shuffle=True, drop_last=False
            )

    feed = batches()

    def step():
        model.train()
        batch = next(feed)
        optimizer.zero_grad()
        loop._process_batch(batch, 0, BATCH).backward()
        optimizer.step()
        model.post_parameter_update()

    def scorer(subject, relation):
        return model.eval().score_t(torch.stack([subject, relation], 1))

    return learn(step, scorer, dataset, BATCH, seconds, checks=20)


if __name__ == "__main__":
    run(main)
