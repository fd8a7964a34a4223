//! Drives the provider's safe core from arbitrary bytes, beside a naive model of what it should do.
//!
//! The fuzz targets run these, and so do the unit tests, from seeds. No libibverbs takes part.
#![allow(clippy::cast_possible_truncation, reason = "arbitrary values are cut to size")]

mod completions;
mod datagrams;
mod device;
mod requests;

pub use completions::completions;
pub use datagrams::datagrams;
pub use requests::requests;

/// The bytes that make the choices. Zeros follow their end.
struct Input<'a>(&'a [u8]);

impl Input<'_> {
    fn bytes<const N: usize>(&mut self) -> [u8; N] {
        let (taken, rest) = self.0.split_at(N.min(self.0.len()));
        self.0 = rest;
        std::array::from_fn(|index| taken.get(index).copied().unwrap_or(0))
    }

    fn u32(&mut self) -> u32 {
        u32::from_le_bytes(self.bytes())
    }

    fn u64(&mut self) -> u64 {
        u64::from_le_bytes(self.bytes())
    }

    /// `bound` is at most 256.
    fn below(&mut self, bound: usize) -> usize {
        usize::from(self.bytes::<1>()[0]) % bound
    }

    fn one_in(&mut self, chances: usize) -> bool {
        self.below(chances) == chances - 1
    }
}

#[cfg(test)]
mod tests {
    fn from_seeds(model: fn(&[u8])) {
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut bytes = vec![0; rng.usize(..40_000)];
            rng.fill(&mut bytes);
            println!("seed {seed}");
            model(&bytes);
        }
    }

    #[test]
    fn any_cqes_give_the_completions_that_the_model_gives() {
        from_seeds(super::completions);
    }

    #[test]
    fn any_datagrams_write_what_the_model_says_and_no_more() {
        from_seeds(super::datagrams);
    }

    #[test]
    fn any_requests_are_encoded_or_refused_as_the_model_says() {
        from_seeds(super::requests);
    }
}
