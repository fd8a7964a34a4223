//! Inline data in a WQE: each eight bytes as one big-endian word, padded with zeros.

use super::Element;

/// Elements that `length` bytes take.
#[inline(always)]
pub const fn elements(length: usize) -> usize {
    length.div_ceil(size_of::<Element>())
}

/// Fills `out`, which has room for just these bytes.
#[inline(always)]
pub fn copy(bytes: &[u8], out: &mut [Element]) {
    let mut rest = bytes;
    for element in out {
        *element = match rest.split_first_chunk::<16>() {
            Some((chunk, after)) => {
                rest = after;
                let both = u128::from_be_bytes(*chunk);
                [(both >> 64) as u64, both as u64]
            }
            None => match rest.split_first_chunk() {
                Some((word, after)) => [u64::from_be_bytes(*word), last(bytes, after.len())],
                None => [last(bytes, rest.len()), 0],
            },
        };
    }
}

/// Fills `out`, which has room for just these pieces joined together.
///
/// The pieces are joined in a register. Joining them in memory would stall each load on the
/// narrower stores before it.
#[inline(always)]
pub fn gather<'a>(pieces: impl Iterator<Item = &'a [u8]>, out: &mut [Element]) {
    if let Some(element) = out.last_mut() {
        element[1] = 0;
    }
    let mut words = out.as_flattened_mut().iter_mut();
    let mut put = |word| words.next().map(|place| *place = word);
    // The top `held` bits of `partial` are waiting for the rest of their word.
    let (mut partial, mut held) = (0u64, 0u32);
    for piece in pieces {
        // Turned by `held`, a word has what completes `partial` below, and what is left over on top.
        let below = u64::MAX >> held;
        let mut rest = piece;
        while let Some((word, after)) = rest.split_first_chunk() {
            let turned = u64::from_be_bytes(*word).rotate_right(held);
            put(partial | turned & below);
            (partial, rest) = (turned & !below, after);
        }
        if !rest.is_empty() {
            let turned = last(piece, rest.len()).rotate_right(held);
            partial |= turned & below;
            held += 8 * rest.len() as u32;
            if held >= 64 {
                put(partial);
                (partial, held) = (turned & !below, held - 64);
            }
        }
    }
    put(partial);
}

/// The last `count` bytes, fewer than eight, at the top of a word. It reads only within `bytes`.
#[inline(always)]
fn last(bytes: &[u8], count: usize) -> u64 {
    let (start, end) = if let Some(word) = bytes.last_chunk() {
        (0, u64::from_be_bytes(*word))
    } else if let (Some(start), Some(end)) = (bytes.first_chunk(), bytes.last_chunk()) {
        (u64::from(u32::from_be_bytes(*start)) << 32, u32::from_be_bytes(*end).into())
    } else if let (Some(start), Some(end)) = (bytes.first(), bytes.last_chunk()) {
        (u64::from(*start) << 56, u16::from_be_bytes(*end).into())
    } else {
        (0, bytes.first().copied().unwrap_or(0).into())
    };
    start | end << 8 << (56 - 8 * count)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expected(bytes: &[u8]) -> Vec<u64> {
        let mut padded = bytes.to_vec();
        padded.resize(elements(bytes.len()) * 16, 0);
        padded.chunks(8).map(|word| u64::from_be_bytes(word.try_into().unwrap())).collect()
    }

    fn pattern(length: usize) -> Vec<u8> {
        (0..length).map(|i| (i as u8).wrapping_mul(37) | 0x81).collect()
    }

    #[test]
    fn every_length_is_copied() {
        for length in 0..=256 {
            let mut out = vec![[u64::MAX; 2]; elements(length)];
            copy(&pattern(length), &mut out);
            assert_eq!(out.as_flattened(), expected(&pattern(length)), "{length} bytes");
        }
    }

    #[test]
    fn every_split_in_three_is_gathered() {
        for length in (0..=41).chain([255, 256]) {
            let bytes = pattern(length);
            for a in 0..=length {
                for b in a..=length.min(a + 25) {
                    let mut out = vec![[u64::MAX; 2]; elements(length)];
                    gather([&bytes[..a], &bytes[a..b], &bytes[b..]].into_iter(), &mut out);
                    assert_eq!(out.as_flattened(), expected(&bytes), "{length} cut at {a}, {b}");
                }
            }
        }
    }
}
