//! Sorts many byte strings that lie scattered in memory, as a checkpoint must.
//!
//! Comparing them directly would miss the cache twice for each comparison. So each is stood for by a copy
//! of 8 of its bytes, from the first place where they differ, and only ties are looked at again.

/// After this many words, ties are compared whole.
const MAX_WORDS: usize = 3;
const MIN_TIES: usize = 8;

/// `ids` in the order of their `bytes`.
pub fn by_bytes<'b>(ids: impl Iterator<Item = u32>, bytes: impl Fn(u32) -> &'b [u8]) -> Vec<u32> {
    let mut order = Vec::from_iter(ids.map(|id| (0, id)));
    refine(&mut order, 0, MAX_WORDS, &bytes);
    order.into_iter().map(|(_, id)| id).collect()
}

/// All of `order` agree up to `from`, where one that is shorter counts as filled with zeros.
fn refine<'b>(
    order: &mut [(u64, u32)],
    from: usize,
    words: usize,
    bytes: &impl Fn(u32) -> &'b [u8],
) {
    if order.len() < MIN_TIES || words == 0 {
        return order.sort_unstable_by_key(|(_, id)| bytes(*id));
    }
    let rest = |id, from| bytes(id).get(from..).unwrap_or_default();
    let shared = order.iter().map(|(_, id)| rest(*id, from)).reduce(common_start);
    let from = from + shared.map_or(0, <[u8]>::len);
    order.iter_mut().for_each(|(word, id)| *word = first_word(rest(*id, from)));
    order.sort_unstable_by_key(|(word, _)| *word);
    for ties in order.chunk_by_mut(|a, b| a.0 == b.0) {
        refine(ties, from + size_of::<u64>(), words - 1, bytes);
    }
}

fn common_start<'a>(a: &'a [u8], b: &'a [u8]) -> &'a [u8] {
    &a[..a.iter().zip(b).take_while(|(a, b)| a == b).count()]
}

fn first_word(bytes: &[u8]) -> u64 {
    let padded = || std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0));
    u64::from_be_bytes(bytes.first_chunk().copied().unwrap_or_else(padded))
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_agrees_with_a_plain_sort_on_strings_that_are_much_alike() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..50 {
            let rarity = random.u8(2..40);
            let mut string = || {
                Vec::from_iter((0..random.usize(..40)).map(|_| u8::from(random.u8(..rarity) == 0)))
            };
            let mut strings = Vec::from_iter((0..500).map(|_| string()));
            let order = super::by_bytes(0..500, |id| &strings[id as usize]);
            let sorted = Vec::from_iter(order.iter().map(|id| strings[*id as usize].clone()));
            strings.sort();
            assert_eq!(sorted, strings);
        }
    }
}
