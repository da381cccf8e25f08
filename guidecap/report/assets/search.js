// What a query matches, and where. Case, accents and punctuation make no difference.

const SPACED = String.raw`[\p{Script=Latin}\p{Script=Cyrillic}\p{Script=Greek}]`;
const GAP = String.raw`[\s\p{P}]+`;
// The accents of those three scripts, and the optional vowels of Hebrew and Arabic. Other marks spell the word.
const ACCENTS = /[\u0300-\u036f\u05b0-\u05bd\u05c1\u05c2\u064b-\u0652]/g;
const PLAIN = { ø: "o", ł: "l", đ: "d", æ: "ae", œ: "oe", ς: "σ", ʼ: "'", "‘": "'", "’": "'" };
const UNPLAIN = new RegExp(`[${Object.keys(PLAIN).join("")}]`, "g");

const folded = (text) =>
  text.normalize("NFKD").replace(ACCENTS, "").toUpperCase().toLowerCase().replace(UNPLAIN, (letter) => PLAIN[letter]).normalize();
const foldedTexts = new Map();
const foldedOnce = (text) => foldedTexts.get(text) ?? foldedTexts.set(text, folded(text)).get(text);

const literally = (text) => text.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&");
const wordsOf = (text) => text.split(new RegExp(GAP, "u")).filter(Boolean);
const isSpaced = (letter) => new RegExp(SPACED, "u").test(letter);

/** From the start of a word or a number, so that "man" misses "woman" and "2" misses "12". A phrase ends with one too. */
function termPattern(words, isPhrase) {
  const [first, last] = [words[0][0], words.at(-1).at(-1)];
  // File names pad their numbers with zeros.
  const start = /\d/.test(first) ? String.raw`(?<!\d[.,]?)0*` : isSpaced(first) ? `(?<!${SPACED})` : "";
  const end = !isPhrase ? "" : /\d/.test(last) ? String.raw`(?![.,]?\d)` : isSpaced(last) ? `(?!${SPACED})` : "";
  return new RegExp(start + words.map(literally).join(GAP) + end, "gu");
}

function queryPatterns(query) {
  const text = folded(query).replace(/[“”„«»]/g, '"');
  // A comma separates terms as a space does, except within a number.
  const terms = [...text.matchAll(/"([^"]*)"|(?:\d,(?=\d)|[^\s",;、،])+/g)].map(([term, phrase]) => [wordsOf(phrase ?? term), present(phrase)]);
  const patterns = terms.filter(([words]) => words.length).map((term) => termPattern(...term));
  // Punctuation is looked for only when the query has nothing else.
  return patterns.length ? patterns : (text.match(/[^\s"]+/g) ?? []).map((marks) => new RegExp(literally(marks), "gu"));
}

const matchesAll = (patterns, texts) => patterns.every((pattern) => texts.some((text) => foldedOnce(text).search(pattern) >= 0));

/** Gives a function from a stretch of `text`, which must be normalised, to that stretch with its matches marked. */
function marker(patterns, text) {
  const hit = new Uint8Array(text.length);
  // Folding changes lengths, so each folded character remembers the letter that it came from.
  const letters = patterns.length ? [...text.matchAll(/.\p{M}*/gsu)] : [];
  const sources = letters.flatMap((letter) => Array(foldedOnce(letter[0]).length).fill(letter));
  const plain = letters.map(([letter]) => foldedOnce(letter)).join("");
  for (const { 0: found, index } of patterns.flatMap((pattern) => [...plain.matchAll(pattern)])) {
    const last = sources[index + found.length - 1];
    hit.fill(1, sources[index].index, last.index + last[0].length);
  }
  return (start = 0, end = text.length) =>
    [...hit.slice(start, end).join("").matchAll(/0+|1+/g)].map(({ 0: same, index }) => {
      const part = text.slice(start + index, start + index + same.length);
      return same[0] === "1" ? html("mark", {}, part) : part;
    });
}

const marked = (patterns, text) => marker(patterns, text.normalize())();
