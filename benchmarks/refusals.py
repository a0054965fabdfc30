"""Count the eligible cases of a site that a bundle scores, and its reasons to refuse the others.

Run: python -m benchmarks.refusals BUNDLE SITE DATA_ROOT
"""

import argparse

import periop


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("bundle", "site", "data_root"):
        parser.add_argument(name)
    options = parser.parse_args()
    scores = periop.score(options.bundle, options.site, options.data_root)
    manifest = periop.load_bundle(options.bundle).manifest
    eligible = scores[~scores["reason"].isin(manifest.exclusions)]
    complete = eligible[~eligible["reason"].str.contains("Required inputs are unknown", na=False)]
    for label, cases in (("Eligible", eligible), ("With the required inputs", complete)):
        print(f"{label}: {len(cases):,} cases, {cases['risk'].notna().mean():.1%} with a risk")
    for reason, count in scores.attrs["reason_counts"].items():
        if reason not in manifest.exclusions:
            print(f"{count:>7,}  {reason}")


if __name__ == "__main__":
    main()
