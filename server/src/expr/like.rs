//! `LIKE` and `ILIKE`, in time that is linear in the text and the pattern, since an event can give both.
//!
//! A pattern is cut into pieces at each `%`. The first and the last must fit the ends of the text. Each
//! other piece takes its leftmost match, which leaves the most room for the rest, so nothing is tried twice.

use std::borrow::Cow;
use std::collections::BTreeMap;

use crate::text::{Invalid, Quoted};

const MAX_PATTERN_BYTES: usize = 64 << 10;
/// A search for a piece that has a `_` costs a step for each 64 of its characters, for each of the text's.
const MAX_WILD_PIECE_CHARS: usize = 512;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct LikeOptions {
    pub ignores_case: bool,
    pub escape: Option<char>,
}

/// A character of a pattern, or `None` for `_`.
type Symbol = Option<char>;

#[derive(Debug, Clone, PartialEq)]
pub struct Like {
    ignores_case: bool,
    /// A pattern that ends with its escape matches nothing.
    is_unfinished: bool,
    first: Vec<Symbol>,
    inner: Vec<Search>,
    /// `None` if the pattern has no `%`.
    last: Option<Vec<Symbol>>,
}

impl Like {
    /// For a pattern that an event gives, whose cost is not for the job's author to choose.
    pub fn bounded(pattern: &str, options: LikeOptions) -> Result<Self, Invalid> {
        let too_long = |limit| format!("the LIKE pattern {} is too long: {limit}", Quoted(pattern));
        if pattern.len() > MAX_PATTERN_BYTES {
            return Err(too_long(format!("the limit is {}KiB", MAX_PATTERN_BYTES >> 10)).into());
        }
        Self::within(pattern, options, MAX_WILD_PIECE_CHARS).ok_or_else(|| {
            let rule = format!("a part with _ has at most {MAX_WILD_PIECE_CHARS} characters");
            too_long(format!("between two %, {rule}")).into()
        })
    }

    pub fn new(pattern: &str, options: LikeOptions) -> Self {
        Self::within(pattern, options, usize::MAX).expect("no piece is that long")
    }

    fn within(pattern: &str, options: LikeOptions, max_wild_chars: usize) -> Option<Self> {
        let LikeOptions { ignores_case, escape } = options;
        let literal = |character| Some(if ignores_case { fold(character) } else { character });
        let (mut pieces, mut piece, mut is_escaped) = (Vec::new(), Vec::new(), false);
        for character in pattern.chars() {
            match character {
                _ if std::mem::take(&mut is_escaped) => piece.push(literal(character)),
                _ if Some(character) == escape => is_escaped = true,
                '%' => pieces.push(std::mem::take(&mut piece)),
                '_' => piece.push(None),
                _ => piece.push(literal(character)),
            }
        }
        let mut pieces = pieces.into_iter();
        let (first, last) = match pieces.next() {
            Some(first) => (first, Some(piece)),
            None => (piece, None),
        };
        let inner =
            pieces.map(|piece| Search::new(&piece, max_wild_chars)).collect::<Option<_>>()?;
        Some(Self { ignores_case, is_unfinished: is_escaped, first, inner, last })
    }

    pub fn matches(&self, text: &str) -> bool {
        let text = match self.ignores_case {
            false => Cow::Borrowed(text),
            true if text.is_ascii() => Cow::Owned(text.to_ascii_lowercase()),
            true => text.chars().map(fold).collect(),
        };
        let fits = |symbol: &Symbol, character: Option<char>| {
            character.is_some() && (symbol.is_none() || *symbol == character)
        };
        let mut rest = text.chars();
        if self.is_unfinished || !self.first.iter().all(|symbol| fits(symbol, rest.next())) {
            return false;
        }
        let Some(last) = &self.last else { return rest.next().is_none() };
        last.iter().rev().all(|symbol| fits(symbol, rest.next_back()))
            && self.inner.iter().try_fold(rest.as_str(), |rest, piece| piece.after(rest)).is_some()
    }
}

/// One character for all that differ only in case, such as `σ`, `ς` and `Σ`.
fn fold(character: char) -> char {
    fn only(mut mapped: impl ExactSizeIterator<Item = char>) -> Option<char> {
        if mapped.len() == 1 { mapped.next() } else { None }
    }
    // The dotless i has the capital of i, and is another letter.
    let upper = only(character.to_uppercase()).filter(|_| character != 'ı').unwrap_or(character);
    only(upper.to_lowercase()).unwrap_or(character)
}

/// Finds a piece that lies between two `%`.
#[derive(Debug, Clone, PartialEq)]
enum Search {
    Literal(String),
    /// The Shift-And algorithm. Bit `i` of a character's mask says that it fits the piece's place `i`.
    Wild {
        length: usize,
        masks: BTreeMap<char, Vec<u64>>,
        mask_of_others: Vec<u64>,
    },
}

impl Search {
    /// `None` if the piece is too long.
    fn new(piece: &[Symbol], max_wild_chars: usize) -> Option<Self> {
        if let Some(literal) = piece.iter().copied().collect() {
            return Some(Self::Literal(literal));
        }
        let length = Some(piece.len()).filter(|length| *length <= max_wild_chars)?;
        let set = |mask: &mut Vec<u64>, place: usize| mask[place / 64] |= 1 << (place % 64);
        let (mut masks, mut mask_of_others) = (BTreeMap::new(), vec![0; length.div_ceil(64)]);
        for place in (0..length).filter(|place| piece[*place].is_none()) {
            set(&mut mask_of_others, place);
        }
        for (place, symbol) in piece.iter().enumerate() {
            if let Some(character) = symbol {
                set(masks.entry(*character).or_insert_with(|| mask_of_others.clone()), place);
            }
        }
        Some(Self::Wild { length, masks, mask_of_others })
    }

    /// What follows the leftmost match in `text`.
    fn after<'t>(&self, text: &'t str) -> Option<&'t str> {
        match self {
            Self::Literal(piece) => memchr::memmem::find(text.as_bytes(), piece.as_bytes())
                .map(|start| &text[start + piece.len()..]),
            Self::Wild { length, masks, mask_of_others } => {
                // Bit `i` says that the text so far ends with the piece's first `i + 1` symbols.
                // Only a job file's own pattern can be too long for the stack.
                let (mut short, mut long) = ([0u64; MAX_WILD_PIECE_CHARS / 64], Vec::new());
                let matched = if *length <= MAX_WILD_PIECE_CHARS {
                    &mut short[..]
                } else {
                    long.resize(mask_of_others.len(), 0);
                    &mut long
                };
                let (mut rest, end) = (text.chars(), length - 1);
                while matched[end / 64] >> (end % 64) & 1 == 0 {
                    let (mask, mut carry) = (masks.get(&rest.next()?).unwrap_or(mask_of_others), 1);
                    for (word, mask) in matched.iter_mut().zip(mask) {
                        (*word, carry) = ((*word << 1 | carry) & mask, *word >> 63);
                    }
                }
                Some(rest.as_str())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn like(text: &str, pattern: &str, ignores_case: bool) -> bool {
        Like::new(pattern, LikeOptions { ignores_case, escape: None }).matches(text)
    }

    #[test]
    fn a_job_files_pattern_may_have_a_piece_of_any_length() {
        let pattern = format!("%{}%", "a_".repeat(MAX_WILD_PIECE_CHARS));
        assert!(like(&"ab".repeat(MAX_WILD_PIECE_CHARS), &pattern, false));
        assert!(!like(&"ab".repeat(MAX_WILD_PIECE_CHARS - 1), &pattern, false));
    }

    #[test]
    fn long_patterns_agree_with_a_regular_expression() {
        let (mut rng, mut matches) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..100 {
            let text: String = (0..300).map(|_| rng.choice(['a', 'a', 'é']).unwrap()).collect();
            let blur = |character| match rng.u16(..300) {
                0..3 => '%',
                3 => 'é',
                4..60 => '_',
                _ => character,
            };
            let pattern = format!("%{}%", String::from_iter(text.chars().skip(20).map(blur)));
            let regex = format!("^{}$", pattern.replace('%', ".*").replace('_', "."));
            let expected = regex::Regex::new(&regex).unwrap().is_match(&text);
            assert_eq!(like(&text, &pattern, false), expected, "{text} LIKE {pattern}");
            matches += usize::from(expected);
        }
        assert!((10..90).contains(&matches), "{matches}");
    }

    #[test]
    fn case_is_ignored_a_character_at_a_time() {
        assert!(like("ΟΔΟΣ", "οδος", true) && like("STRAẞE", "%a_e", true));
        assert!(like("İz", "_Z", true) && !like("ı", "i", true));
    }
}
