//! Inline data in a WQE: each eight bytes as one big-endian word, padded with zeros.

use super::Element;
use zerocopy::IntoBytes;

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
#[inline(always)]
pub fn gather<'a>(pieces: impl Iterator<Item = &'a [u8]>, out: &mut [Element]) {
    if let Some(element) = out.last_mut() {
        *element = [0; 2];
    }
    let mut rest = out.as_mut_bytes();
    for piece in pieces {
        let (place, after) = rest.split_at_mut(piece.len());
        copy_short(piece, place);
        rest = after;
    }
    out.iter_mut().for_each(|element| *element = element.map(u64::swap_bytes));
}

/// Up to 32 bytes go as two moves that may overlap, for less than a call to `memcpy` costs.
#[inline(always)]
fn copy_short(from: &[u8], to: &mut [u8]) {
    #[inline(always)]
    fn ends<const N: usize>(from: &[u8], to: &mut [u8]) {
        let last = from.len() - N;
        to[..N].copy_from_slice(&from[..N]);
        to[last..].copy_from_slice(&from[last..]);
    }
    match from.len() {
        4..8 => ends::<4>(from, to),
        8..16 => ends::<8>(from, to),
        16..=32 => ends::<16>(from, to),
        _ => to.copy_from_slice(from),
    }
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
