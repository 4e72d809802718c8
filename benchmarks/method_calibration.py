"""False positives and power of distances, CKA, reweighted RSA, `given` and fixed designs.

Run ``python -m benchmarks.method_calibration``, with the names of some cases or none for all.
"""

import argparse

from tests.support.method_simulations import Beyond, Blurred, Fixed, FixedBeyond, Sampled, simulate
from tests.support.simulations import Setting, scratch_cache

IMAGES = Setting(n_stimuli=40)
MOVIE = Setting(n_stimuli=80, autocorrelation=0.8)
CKA = {"method": "cka"}
REWEIGHTED = {"method": "reweighted-rsa"}
CASES = {
    "euclidean": Sampled(IMAGES, {"distance": "euclidean"}),
    "crossnobis": Sampled(IMAGES, {"distance": "crossnobis"}, n_repeats=3),
    "cka": Sampled(IMAGES, CKA),
    "cka-movie": Sampled(MOVIE, CKA),
    "reweighted": Blurred(Setting(n_stimuli=120), REWEIGHTED),
    "reweighted-movie": Blurred(Setting(n_stimuli=160, autocorrelation=0.8), REWEIGHTED),
    "given-3-causes": Beyond("3 causes"),
    "given-clusters": Beyond("clusters"),
    "given-movie": Beyond("movie", n_stimuli=80),
    "given-cka": Beyond("clusters", options=CKA),
    "given-cka-movie": Beyond("movie", n_stimuli=80, options=CKA),
    "fixed-8": Fixed(Setting(n_layers=4, n_stimuli=8, n_subjects=8)),
    "fixed-16": Fixed(Setting(n_layers=4, n_stimuli=16, n_subjects=8)),
    "given-fixed-8": FixedBeyond("clusters", 8),
    "given-fixed-16": FixedBeyond("clusters", 16),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--runs", type=int, default=200)
    arguments = parser.parse_args()
    for name in arguments.cases:
        case = CASES[name]
        with scratch_cache():
            table = simulate(case.run, arguments.runs)
            if isinstance(case, Sampled):
                table |= simulate(case.crossed, max(arguments.runs // 8, 1))
        print(f"{name}, {arguments.runs} runs (an eighth of them for the planted interaction)")
        for test, (found, mean) in table.items():
            print(f"  {test:26} p <= 0.05: {found:6.1%}   mean: {mean:6.3f}", flush=True)


if __name__ == "__main__":
    main()
