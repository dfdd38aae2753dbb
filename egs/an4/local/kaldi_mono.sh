#!/usr/bin/env bash
# A monophone GMM-HMM from Kaldi's programs. Prints its test WER, at the language model weight that is best on dev.
# It leaves OUT/frame_labels, the training set's frame labels, which `--alignments` takes.
#
# usage: kaldi_mono.sh LEXICON ARPA DATA OUT
#   DATA   holds the data directories train, dev and test
set -euo pipefail
[ $# -eq 4 ] || { sed -n '2,6s/^# \{0,1\}//p' "$0" >&2 && exit 2; }
lexicon=$1 arpa=$2 data=$3 out=$4
export LC_ALL=C
mkdir -p "$out"
exec 3>&2 2>"$out/log"
trap '[ $? -eq 0 ] || echo "error: Kaldi failed; see $PWD/$out/log." >&3' EXIT

number_lines() { awk '{ print $1, NR - 1 }'; }

# Symbols. The n-th word with the same phones gets #n after them, and #0 is the language model's back-off.
awk '{ key = $0; sub(/^[^ ]+ /, "", key); print $0, "#" ++seen[key] }' "$lexicon" >"$out/lexicon"
{ printf '%s\n' '<eps>' '<sil>' && cut -d ' ' -f 2- "$lexicon" | tr ' ' '\n' | sort -u; } >"$out/base_phones"
{ echo '#0' && awk '{ print $NF }' "$out/lexicon" | sort -u; } | cat "$out/base_phones" - | number_lines >"$out/phones"
awk '/^#/ { print $2 }' "$out/phones" >"$out/disambig"
{ echo '<eps>' && cut -d ' ' -f 1 "$lexicon" | sort -u && printf '%s\n' '#0' '<s>' '</s>'; } | number_lines >"$out/words"

# L loops through silence and words. G is the language model.
awk 'BEGIN { print 0, 0, "<sil>", "<eps>", 1; print 0, 0, "#0", "#0"; print 0 }
  { print 0, ++state, $2, $1
    for (i = 3; i < NF; i++) { print state, state + 1, $i, "<eps>"; state++ }
    print state, 0, $NF, "<eps>" }' "$out/lexicon" |
  fstcompile --isymbols="$out/phones" --osymbols="$out/words" | fstarcsort --sort_type=olabel >"$out/L.fst"
arpa2fst --disambig-symbol='#0' --read-symbol-table="$out/words" "$arpa" "$out/G.fst"
cat >"$out/topo" <<EOF
<Topology> <TopologyEntry>
<ForPhones> $(awk 'NR > 1 { printf "%d ", NR - 1 }' "$out/base_phones") </ForPhones>
<State> 0 <PdfClass> 0 <Transition> 0 0.7 <Transition> 1 0.3 </State>
<State> 1 <PdfClass> 1 <Transition> 1 0.7 <Transition> 2 0.3 </State>
<State> 2 <PdfClass> 2 <Transition> 2 0.7 <Transition> 3 0.3 </State>
<State> 3 </State>
</TopologyEntry> </Topology>
EOF

for set in train dev test; do
  apply-cmvn --utt2spk="ark:$data/$set/utt2spk" "scp:$data/$set/cmvn.scp" "scp:$data/$set/feats.scp" ark:- |
    add-deltas ark:- "ark:$out/$set.ark"
done

# translate_symbols FROM TO: rewrites the words of a text table, between columns of the symbol table.
translate_symbols() {
  awk -v from="$1" -v to="$2" 'FILENAME != "-" { map[$from] = $to; next }
    { line = $1; for (i = 2; i <= NF; i++) line = line " " map[$i]; print line }' "$out/words" -
}

model=$out/final.mdl train=ark:$out/train.ark ali=ark:$out/ali graphs=ark:$out/graphs
gmm-init-mono --train-feats="$train" "$out/topo" "$(feat-to-dim "$train" -)" "$model" "$out/tree"
translate_symbols 1 2 <"$data/train/text" |
  compile-train-graphs --read-disambig-syms="$out/disambig" "$out/tree" "$model" "$out/L.fst" ark:- "$graphs"
align-equal-compiled "$graphs" "$train" "$ali"
for num_gaussians in 0 0 0 0 150 200 250 300 400 500 600 700 800 900 1000 1000 1000 1000; do
  gmm-acc-stats-ali "$model" "$train" "$ali" - | gmm-est --mix-up="$num_gaussians" "$model" - "$model"
  gmm-align-compiled --acoustic-scale=0.1 --self-loop-scale=0.1 --beam=8 --retry-beam=50 "$model" "$graphs" "$train" "$ali"
done
ali-to-phones --per-frame=true "$model" "$ali" "ark,t:$out/frame_labels"

fsttablecompose "$out/L.fst" "$out/G.fst" | fstdeterminizestar --use-log=true | fstminimizeencoded |
  fstcomposecontext --context-size=1 --central-position=0 --read-disambig-syms="$out/disambig" "$out/ilabels" |
  fstarcsort --sort_type=ilabel >"$out/CLG.fst"
make-h-transducer --disambig-syms-out="$out/h_disambig" "$out/ilabels" "$out/tree" "$model" "$out/H.fst"
fsttablecompose "$out/H.fst" "$out/CLG.fst" | fstdeterminizestar --use-log=true | fstrmsymbols "$out/h_disambig" |
  fstrmepslocal | fstminimizeencoded | add-self-loops --self-loop-scale=0.1 --reorder=true "$model" >"$out/HCLG.fst"
for set in dev test; do
  gmm-latgen-faster --acoustic-scale=0.07 --beam=13 --max-active=1000 --lattice-beam=5 --allow-partial=true \
    "$model" "$out/HCLG.fst" "ark:$out/$set.ark" "ark:$out/$set.lattices"
done

# compute_wer SET WEIGHT
compute_wer() {
  lattice-scale --inv-acoustic-scale="$2" "ark:$out/$1.lattices" ark:- | lattice-best-path ark:- ark,t:- |
    translate_symbols 2 1 | compute-wer --text --mode=all "ark:$data/$1/text" ark:- | grep '^%WER'
}
best_weight=$(for weight in 8 11 14 17 20 25 30; do echo "$weight $(compute_wer dev "$weight")"; done | sort -s -n -k 3,3 | sed -n '1s/ .*//p')
compute_wer test "$best_weight"
rm "$out"/{train,dev,test}.ark
