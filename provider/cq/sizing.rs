//! How large a CQ's ring is, and how much of it is spare.
//!
//! The ring holds all that stock libqedr's would, and spare entries on top. Those cover the
//! entries that have been read but not yet given back. A large ring uses the entries that rounding up
//! has added instead, if there are enough: no program counts on so small a share of them.

use crate::error::{Errno, Result};
use crate::hw::cqe::Cqe;
use crate::io::process::page_size;

/// Entries in one of firmware's 4 KiB pages.
const FIRMWARE_PAGE: u32 = 128;
const LARGE: u32 = 1 << 14;

#[derive(Debug, Clone, Copy)]
pub struct CqSize {
    pub entries: u32,
    spare: u32,
}

fn entries_per_page() -> u32 {
    u32::try_from(page_size() / size_of::<Cqe>()).unwrap_or(FIRMWARE_PAGE)
}

/// The largest `cqe` that works, given the kernel's. At the kernel's own maximum, the ring
/// would need one page more than firmware can count.
pub fn max_completions(advertised: u32) -> u32 {
    let entries = advertised.min(u32::from(u16::MAX) * FIRMWARE_PAGE);
    (entries - entries % entries_per_page()).saturating_sub(1)
}

impl CqSize {
    pub fn new(wanted: u32, advertised: u32, has_spare: bool) -> Result<Self> {
        let max = max_completions(advertised);
        Errno::INVALID.unless((1..=max).contains(&wanted))?;
        let needed = (wanted + 1).next_multiple_of(FIRMWARE_PAGE);
        let (added, spare) = match needed - (wanted + 1) {
            _ if !has_spare => (0, 0),
            rounding if wanted >= LARGE && rounding >= FIRMWARE_PAGE / 2 => (0, rounding),
            _ => [FIRMWARE_PAGE.min(max + 1 - needed); 2].into(),
        };
        Ok(Self { entries: (needed + added).next_multiple_of(entries_per_page()), spare })
    }

    /// The `cqe` from which the kernel arrives at exactly our ring. Firmware leaves one entry unused.
    pub fn for_kernel(&self) -> u32 {
        self.entries - 1
    }

    pub fn capacity(&self) -> u32 {
        self.for_kernel() - self.spare
    }

    /// How many entries may have been read and not given back. A backlog keeps one more.
    pub fn allowance(&self) -> u64 {
        self.spare.saturating_sub(1).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ADVERTISED: u32 = 65535 * 128;

    #[test]
    fn what_is_asked_for_fits_and_firmware_can_count_the_pages() {
        let max = max_completions(ADVERTISED);
        for wanted in (1..20_000).chain(max - 600_000..=max) {
            let size = CqSize::new(wanted, ADVERTISED, true).unwrap();
            assert!(size.capacity() >= wanted);
            assert!(u64::from(size.capacity()) + size.allowance() < size.entries.into());
            assert!(
                size.entries / FIRMWARE_PAGE <= 65535 && size.entries % entries_per_page() == 0
            );
        }
    }

    #[test]
    fn a_large_power_of_two_takes_no_more_than_stocks_ring() {
        let size = CqSize::new(1 << 18, ADVERTISED, true).unwrap();
        assert_eq!(
            (size.entries, size.capacity(), size.allowance()),
            ((1 << 18) + entries_per_page(), size.entries - 128, 126)
        );
    }

    #[test]
    fn empty_and_oversized_are_refused() {
        for wanted in [0, ADVERTISED, u32::MAX] {
            assert_eq!(CqSize::new(wanted, ADVERTISED, true).unwrap_err(), Errno::INVALID);
        }
    }
}
