"""The names of the files that decoding with a unit model writes."""

from recrep.datadir.skipped import SKIPPED_FILE

UNITS_CTM_FILE = "units.ctm"
LABELS_FILE = "units.txt"
TEXTGRIDS_DIRECTORY = "textgrids"
POSTERIORGRAMS_DIRECTORY = "posteriorgrams"
OUTPUT_FILES = (UNITS_CTM_FILE, LABELS_FILE, TEXTGRIDS_DIRECTORY, POSTERIORGRAMS_DIRECTORY, SKIPPED_FILE)
