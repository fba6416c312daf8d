"""The fluxes that the core metabolism of E. coli allows at a steady state, with and without a demand for growth.

The network is in `e_coli_core.json`, which credits its authors. Pass a file name to draw the picture, which needs
Matplotlib.
"""

import json
import sys
from pathlib import Path

import numpy as np
from scipy.optimize import LinearConstraint

import fastprox as fp

GROWTH = "Biomass_Ecoli_core"
SHOWN = {GROWTH: "growth", "EX_o2_e": "oxygen exchange", "EX_ac_e": "acetate export", "CS": "citrate synthase"}


def main(picture: str | None = None) -> None:
    reactions = json.loads(Path(__file__).with_name("e_coli_core.json").read_text())["reactions"]
    metabolites = sorted({name for reaction in reactions.values() for name in reaction["metabolites"]})
    S = np.array([[reaction["metabolites"].get(name, 0) for reaction in reactions.values()] for name in metabolites])
    lower, upper = ({name: reaction["bounds"][end] for name, reaction in reactions.items()} for end in (0, 1))

    balanced = LinearConstraint(S, 0, 0)  # each metabolite is made as fast as it is used
    targets = {
        "any steady state": fp.Polytope(balanced, lower=lower, upper=upper, names=list(reactions)),
        "growth of 0.6 or more": fp.Polytope(balanced, lower=lower | {GROWTH: 0.6}, upper=upper, names=list(reactions)),
    }
    fits = {case: fp.sample(target, rng=0) for case, target in targets.items()}

    blocked = np.array(list(reactions))[targets["any steady state"].fixed]
    print(f"{len(reactions)} reactions, of which the balances block {len(blocked)}: {', '.join(blocked)}")
    for case, fit in fits.items():
        print(f"\n{case}, with balances met to {abs(fit.draws @ S.T).max():.0e}:")
        for name, label in SHOWN.items():
            print(f"  {label:18}{fit[name].mean():8.2f} (sd {fit[name].std():.2f})")

    if picture:
        from matplotlib.figure import Figure

        figure = Figure((10, 2.8), layout="constrained")
        for axes, (name, label) in zip(figure.subplots(1, len(SHOWN)), SHOWN.items(), strict=True):
            for case, fit in fits.items():
                axes.hist(fit[name].ravel(), 40, density=True, alpha=0.6, label=case)
            axes.set(title=label, xlabel="per hour" if name == GROWTH else "mmol per gram and hour", yticks=[])
        figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
        figure.savefig(picture, dpi=100)


if __name__ == "__main__":
    main(*sys.argv[1:2])
