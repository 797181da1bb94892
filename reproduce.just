# The papers' tables, as pipelines of cached stages. Rows of other systems are quoted by `report`.
# Options go to every training stage: `--preset paper`, say, or `--max-minutes 2`.

set shell := ["bash", "-euc"]

sparse := "fb15k237@0.1 fb15k237@0.2 wd-singer nell23k"

# List the recipes.
default:
    @just --list reproduce

# MoKGR, Table 1: the transductive benchmarks.
mokgr-table-1 datasets="family umls wn18rr fb15k237 nell995 yago3-10" *options:
    for data in {{ datasets }}; do \
        kgrctl train-mokgr --data $data {{ options }}; \
        kgrctl eval --data $data --model mokgr; \
        kgrctl report --data $data; \
    done

# MoKGR, Table 2: each ablation against the whole model.
mokgr-table-2 datasets="wn18rr yago3-10" *options:
    for data in {{ datasets }}; do \
        kgrctl train-mokgr --data $data --start scratch --name whole {{ options }}; \
        for change in importance-weight=0 load-weight=0 noise=0 noise=0.2 \
                pruners=score pruners=attention pruners=semantic no-length-experts; do \
            kgrctl train-mokgr --data $data --start scratch --name ${change/=/-} {{ options }} --$change; \
            kgrctl eval --data $data --model ${change/=/-} --against whole; \
        done; \
    done

# MoKGR, Table 6: the inductive splits.
mokgr-table-6 datasets="{wn18rr,fb237,nell}-v{1,2,3,4}" *options: (mokgr-table-1 datasets options)

# A model with no training on these graphs. Choose among runs with: --split valid --no-filter-test
without-training model="pretrained" datasets="{wn18rr,fb237,nell}-v{1,2,3,4} wd-singer nell23k codex-s family umls" *options:
    for data in {{ datasets }}; do kgrctl eval --data $data --model {{ model }} {{ options }}; done

# LR-GCN, Table 2: with and without each part, against its backbone trained equally long.
lrgcn-table-2 datasets=sparse seeds="0 1 2" *options:
    for data in {{ datasets }}; do \
        kgrctl pretrain-gnn --data $data {{ options }}; \
        kgrctl pretrain-rl --data $data {{ options }}; \
        for seed in {{ seeds }}; do \
            kgrctl pretrain-gnn --data $data --seed $seed --name gnn-$seed {{ options }}; \
        done; \
        for parts in no-lrc.no-kd lrc.no-kd no-lrc.kd lrc.kd; do \
            for seed in {{ seeds }}; do \
                kgrctl train-lrgcn --data $data --seed $seed --gnn gnn-$seed --name $parts.$seed \
                    --${parts%.*} --${parts#*.} {{ options }}; \
            done; \
            [ $parts = no-lrc.no-kd ] || kgrctl eval --data $data \
                $(printf -- "--model $parts.%s " {{ seeds }}) \
                $(printf -- "--against no-lrc.no-kd.%s " {{ seeds }}); \
        done; \
    done

# LR-GCN, Table 3: against CompGCN with one to three layers.
lrgcn-table-3 datasets="wd-singer nell23k" *options:
    for data in {{ datasets }}; do \
        kgrctl train-lrgcn --data $data {{ options }}; \
        for layers in 1 2 3; do \
            kgrctl pretrain-gnn --data $data --backbone compgcn --layers $layers \
                --name layers-$layers {{ options }}; \
            kgrctl eval --data $data --model lrgcn --against layers-$layers; \
        done; \
    done

# LR-GCN, Table 4: the walker with and without rule weights.
lrgcn-table-4 datasets="fb15k237@0.1 wd-singer nell23k" *options:
    for data in {{ datasets }}; do \
        kgrctl pretrain-gnn --data $data {{ options }}; \
        kgrctl pretrain-rl --data $data --no-fallback {{ options }}; \
        kgrctl pretrain-rl --data $data --no-fallback --no-rule-weights --name unweighted {{ options }}; \
        kgrctl eval --data $data --model rl --against unweighted; \
    done

# LR-GCN, Figure 4: its gain over its predictor, as FB15k-237 is thinned.
lrgcn-sparsity base="fb15k237" *options:
    for data in {{ base }}{@0.1,@0.2,@0.3,@0.6,}; do \
        kgrctl pretrain-gnn --data $data {{ options }}; \
        kgrctl pretrain-rl --data $data {{ options }}; \
        kgrctl train-lrgcn --data $data {{ options }}; \
    done
    kgrctl report --data {{ base }} --model gnn,lrgcn

# Several seeds of MoKGR as a mean and spread, then blended with LR-GCN's predictor.
blends datasets=("family umls " + sparse) seeds="0 1 2" *options:
    for data in {{ datasets }}; do \
        for seed in {{ seeds }}; do \
            kgrctl train-mokgr --data $data --seed $seed --name mokgr-$seed {{ options }}; \
        done; \
        kgrctl pretrain-gnn --data $data {{ options }}; \
        models=$(printf -- "--model mokgr-%s " {{ seeds }}); \
        kgrctl eval --data $data $models; \
        kgrctl blend --data $data $models --model gnn; \
        kgrctl eval --data $data --model blend; \
    done
