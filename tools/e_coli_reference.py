"""Write the moments of the E. coli core network's fluxes from a long run of hopsy, which the tests compare with.

It needs cobra and hopsy, and nothing from fastprox. Run it from the project's folder.
"""

import json
from pathlib import Path

import arviz
import cobra
import hopsy
import numpy as np

CHAINS, DRAWS, THINNING = 4, 100_000, 200

model = cobra.io.read_sbml_model(Path(cobra.__file__).parent / "data" / "textbook.xml.gz")
S = cobra.util.create_stoichiometric_matrix(model)
lower, upper = np.transpose([reaction.bounds for reaction in model.reactions])
identity = np.eye(len(lower))
problem = hopsy.Problem(np.vstack([identity, -identity]), np.append(upper, -lower))
problem = hopsy.round(hopsy.add_equality_constraints(problem, S, np.zeros(len(S))))
start = hopsy.compute_chebyshev_center(problem)
chains = [hopsy.MarkovChain(problem, hopsy.UniformCoordinateHitAndRunProposal, start) for _ in range(CHAINS)]
generators = [hopsy.RandomNumberGenerator(seed=0, stream=chain) for chain in range(CHAINS)]
draws = hopsy.sample(chains, generators, DRAWS, THINNING)[1][:, 100:]
columns = {
    "mean": draws.mean(axis=(0, 1)),
    "sd": draws.std(axis=(0, 1)),
    "mcse": np.nan_to_num([arviz.mcse(flux) for flux in np.moveaxis(draws, 2, 0)]),
}
about = (
    f"hopsy {hopsy.__version__}, coordinate hit-and-run after its own rounding: {CHAINS} x {DRAWS} x {THINNING} steps"
)
reference = {"source": about} | {key: [float(f"{value:.7g}") for value in column] for key, column in columns.items()}
Path("tests/constraints/e_coli_core_hopsy.json").write_text(json.dumps(reference) + "\n")
