"""What a vocabulary gains on rare words, and what harm one of ordinary words does."""

import argparse
import re
import time
from difflib import SequenceMatcher

import corpus
import numpy as np
from accuracy import error_rate
from whisper_normalizer.english import EnglishTextNormalizer

import transcribe_ggml as tg

# Names that are also ordinary words. The thresholds were chosen with all but the last list.
NAMES = {
    "first": """
Will May Bill US IT Shell ID Labor Mark Grace Hope Faith Joy Rose Lily Daisy Ivy Violet Holly Heather Hazel Amber Ruby
Pearl Crystal Dawn Summer Autumn April June August Frank Earl Duke King Prince Chase Hunter Mason Carter Cooper Baker
Cook Miller Smith Taylor Porter Page Ray Rob Pat Sue Jack Nick Chuck Drew Grant Lance Miles Wade Cliff Dale Glen Heath
Reed Clay Stone Wood Hill Field Ford Brook Lake Rivers Banks Bush Green Brown White Black Gray Young Long Short Little
Strong Rich Price Day Knight Bishop Pope Fox Wolf Bird Swift Lamb Hall Bell Ward West North Apple Amazon Target Gap
Oracle Slack Zoom Teams Word Excel Office Windows Chrome Edge Safari Notion Square Stripe Box Visa Next Boots Tide Dove
Sprint Delta United Continental Subway Total Orange Sky Nest Ring Echo Prime Signal Line Go Rust Java Python React Spark
Storm Hive Chef Puppet Make Less Express Spring Flash Air Watch Mail Maps Notes Pages Numbers Drive Meet Access Outlook
Project Time Life People Nature Science Sun Times Post Guardian Mirror WHO AM OR IN ME HE SO AS ARM SAP CAT CARE AIDS
ACT SAT NOW MAN ONE ALL Reading Bath Nice Turkey China Mobile Sandy Sunny Chance Major Art Guy Penny Patience
""",
    "second": """
Cash Case Close Cross Dear Early Fair Free Gold Good Hand Hardy Head House Law Love Low Marsh Moody Moon More Noble Park
Power Read Real Rice Rock Sage Savage Sharp Silver Small Snow Still Story Street Sweet True Wall Waters Way Weeks Wells
Wise Winter Best Bright Castle Child Church Coffin Cotton Frost Gates Graves Hart Light Lord Masters Hood Cutter Sailor
Friend Brothers Bond Booth Bridges Butler Carpenter Dean Farmer Fisher Gardener Judge Marshal Monk Parson Sergeant
Shepherd Singer Walker Weaver Angel Charity Destiny Harmony Honor Liberty Melody Mercy Trinity Victory Justice Glory
Heaven Honey Iris Jade Olive Poppy Robin Willow Buck Bud Don Gene Max Norm Rod Skip Trip Van Woody Ally Anchor Arrow
Base Block Bolt Bounty Brave Budget Calm Canon Carnival Champion Cheer Coach Compass Core Crest Current Discover Dodge
Dollar Elastic Enterprise Fidelity Focus Ghost Glass Guess Hinge Honest Indeed Intel Jaguar Jet Linear Lucid Match
Medium Mercury Mint Monday Monster Nationwide Opera Pioneer Pilot Progressive Quest Remote Rocket Secret Segment Sentry
Shift Snap Staples Steam Surface Switch Threads Toast Travelers Unity Vanguard Wish Wing Workday Salesforce Growth
Quarter AT BE DO HER HIS AND ARE WAS NOT CAN SEE SET START FAST FIRST LEAD PATH SAFE SMART STEM TEAM WAR WE YOU
""",
    "third": """
Ace Alder Ash Bay Bear Berry Birch Blade Blaze Bliss Blossom Blue Brand Branch Bunny Burns Cannon Carol Cherry Christian
Clever Cloud Clover Cole Colt Coral Crane Crow Dash Deacon Diamond Dusty Eve Fern Finch Flint Flora Flowers Forest
Foster French Gale Garland Ginger Golden Grove Hail Hammer Harbor Haven Hawk Hay Heart Hedge Hollow Horn Hunt Jasper
Jewel Journey Key Lane Leaf Lyon March Meadow Merry Mills Misty Moss Nurse Ocean Parish Pepper Pike Pine Pool Prior
Prudence Rain Raven Ridge River Rusty Salt Sands Scarlet Sellers Shore Spear Star Steel Sterling Stout Summers Temple
Thorn Tower Trainer Wheeler Wild Woods Worth Wright Able Affirm Align Ancestry Apex Asset Atlas Audible Balance Beats
Bench Blend Boost Bounce Bridge Buffer Cable Campus Capital Carrier Chime Circle Clear Click Cloudy Comet Confluence
Cricket Crown Cruise Dial Dish Door Drift Eagle Element Engage Epic Equal Fable Fossil Frame Front Frontier Gain General
Giant Glad Glance Gusto Handle Harvest Hertz Impact Insight Intercom Kind Ladder Lemonade Lever Lime Loom Margin Matter
Mind Motion Origin Outreach Paper Peak Pipeline Pitch Plaid Pledge Pocket Pride Ramp Revenue Ripple Rover Service Sketch
Slate Spirit Supreme Sure Tempo Trust Vice Vision Wave Wonder AIM BAD BIG END FACE FACT GET IDEA IF LIKE MAP NEW OUR OUT
RISE SHE STOP UP
""",
    "held out": """
Abbey Archer Armour Arms Banner Barber Barker Barrow Beach Beam Bean Belt Bower Brewer Brick Brooks Bull Burden Camp
Candy Cart Chambers Chaplain Cherish Chip Coke Constant Corn Cousins Craft Creed Crook Darling Dice Downs Drake Driver
Elder Falcon Fields Fine Fleet Flood Fountain Fry Gamble Garden Gay Glover Goodman Gross Guest Hale Hare Harper Hatch
Herald Hooker Jolly Keen Kitchen Land Lark Lemon Lock Lucky Lynch Marks Mayor Moore Napier Nickel Oak Palmer Pace Parks
Peace Penn Piper Plant Plumber Pond Potter Pounds Powers Precious Priest Queen Quick Ranger Rider Roach Root Rush Saint
Sawyer Seal Shade Sherry Slater Sparks Speed Squire Stern Storey Strange Tanner Teller Thatcher Tiger Tucker Turner
Wager Ware Warden Watts Webb Whale Wind Yard Admiral Advance Agile Alliance Anthem Arch Aspen Asana Aura Avenue Basis
Beacon Blink Booking Brother Bumble Caterpillar Century Charter Citizen Classic Coast Comfort Concur Continent Corona
Cube Dart Deliver Digital Domino Dream Duo Echelon Empire Endeavor Energy Equity Escape Explorer Flow Flutter Forge
Fortune Fusion Galaxy Genius Globe Grab Halo Horizon Hub Ideal Image Index Jumbo Kindle Legacy Liberal Lift Magic Master
Meta Mission Monitor Mustang National Native Network Nova Omega Orbit Patriot Pixel Planet Polo Portal Premier Prism
Puma Radar Relay Royal Scout Shield Simple Sonic Source Standard Summit Swatch Titan Travel Trek Universal Venture
Virgin Vogue Yelp AGE ASK BUS CAP DAD EAT FAR FIT HAS HOW LET
""",
}


def transcribed(model, folder, clips, lists):
    """For each list, the clips' texts and the CPU time."""
    texts, spent = {name: [] for name in lists}, dict.fromkeys(lists, 0)
    for clip in clips:
        samples = corpus.samples(folder, clip)
        for name, terms in lists.items():
            model._family.backend._plans.clear()  # every list pays for its plan, as a new clip would
            began = time.process_time()
            texts[name].append(model.transcribe(samples, vocabulary=terms(clip)).text)
            spent[name] += time.process_time() - began
    return texts, spent


def rare(model, folder):
    """The clips that list their `rare_words` and a `vocabulary` that hides them among others."""
    clips = [clip for clip in corpus.clips(folder) if clip.get("vocabulary")]
    normal, everything = EnglishTextNormalizer(), sorted({term for clip in clips for term in clip["vocabulary"]})
    others = list(np.random.default_rng(0).permutation(everything))
    lists = {
        "none": lambda c: [],
        "own": lambda c: c["vocabulary"],
        "1000 terms": lambda c: (c["vocabulary"] + others)[:1000],
    }
    texts, spent = transcribed(model, folder, clips, lists)
    for name, terms in lists.items():
        missed = intruders = 0
        for clip, text, plain in zip(clips, texts[name], texts["none"], strict=True):
            said, heard, unaided = (f" {normal(value)} " for value in (clip["text"], text, plain))
            missed += sum(f" {normal(word)} " not in heard for word in clip["rare_words"])
            new = set(text.split()) - set(plain.split())
            intruders += sum(
                f" {normal(word)} " not in said + unaided for word in new if word.strip(".,?!") in terms(clip)
            )
        rate = error_rate([clip["text"] for clip in clips], texts[name])
        print(f"{name}: WER {rate:.2f}, {missed} rare words missed, {intruders} terms wrongly put in", end=", ")
        print(f"time {spent[name] / spent['none']:.2f}")


def wrong_changes(reference, plain, text):
    """Every change, of case too, but those to words that the reference has from words that it lacks."""

    def is_said(words):
        letters = " ".join(words).strip(".,?!")
        return re.search(rf"\b{re.escape(letters)}\b", reference, re.IGNORECASE if reference.isupper() else 0)

    before, after = plain.split(), text.split()
    for kind, a, b, c, d in SequenceMatcher(None, before, after, autojunk=False).get_opcodes():
        if kind != "equal" and (is_said(before[a:b]) or not is_said(after[c:d])):
            yield before[a:b], after[c:d]


def ordinary(model, folder):
    """All English clips, with about 200 names that are also ordinary words."""
    clips = corpus.clips(folder)
    names = {name: text.split() for name, text in NAMES.items()}
    lists = {name: lambda _, terms=terms: terms for name, terms in {"none": [], **names}.items()}
    texts, _ = transcribed(model, folder, clips, lists)
    total = sum(len(text.split()) for text in texts["none"])
    for name, terms in names.items():
        rows = zip((clip["text"] for clip in clips), texts["none"], texts[name], strict=True)
        changes = [change for row in rows for change in wrong_changes(*row)]
        print(f"{name}, {len(terms)} names: {sum(len(old) for old, _ in changes)} of {total} words wrongly changed")
        for old, new in changes:
            print("   ", *old, "->", *new)


def main():
    ways = {way.__name__: way for way in (rare, ordinary)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("way", nargs="?", choices=ways, default="rare")
    parser.add_argument("--model", default="granite-5")
    args = parser.parse_args()
    ways[args.way](tg.load(args.model), args.corpus)


if __name__ == "__main__":
    main()
