"""The fluxes that the core metabolism of E. coli allows at a steady state, with and without a demand for growth.

The network is by Orth, Fleming and Palsson (EcoSal Plus, 2010), and comes with the cobra package, which this needs.
Pass a file name to draw the picture, which needs Matplotlib.
"""

import sys
from pathlib import Path

import cobra
import numpy as np

import fastprox as fp

GROWTH = "Biomass_Ecoli_core"
SHOWN = {GROWTH: "growth", "EX_o2_e": "oxygen exchange", "EX_ac_e": "acetate export", "CS": "citrate synthase"}


def main(picture: str | None = None) -> None:
    model = cobra.io.read_sbml_model(Path(cobra.__file__).parent / "data" / "textbook.xml.gz")
    S = cobra.util.create_stoichiometric_matrix(model, "DataFrame")  # with a column named for each reaction
    lower = {reaction.id: reaction.lower_bound for reaction in model.reactions}
    upper = {reaction.id: reaction.upper_bound for reaction in model.reactions}

    balanced = fp.Constraint(S, 0, 0)  # each metabolite is made as fast as it is used
    targets = {
        "any steady state": fp.Polytope(balanced, lower=lower, upper=upper),
        "growth of 0.6 or more": fp.Polytope(balanced, lower=lower | {GROWTH: 0.6}, upper=upper),
    }
    fits = {case: fp.sample(target, rng=0) for case, target in targets.items()}

    blocked = S.columns[targets["any steady state"].fixed]
    print(f"{len(S.columns)} reactions, of which the balances block {len(blocked)}: {', '.join(blocked)}")
    for case, fit in fits.items():
        print(f"\n{case}, with balances met to {abs(fit.draws @ np.array(S).T).max():.0e}:")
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
