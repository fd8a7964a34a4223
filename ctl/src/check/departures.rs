//! Finds out whether a failure comes from one of the ways in which qedr-rs departs from stock.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::fmt::{self, Display};

/// The provider's setting that turns them off.
pub const VARIABLE: &str = "QEDR_RS_LIKE_STOCK";

/// One of those ways.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Departure {
    DpmWindows,
    LateCqDoorbell,
    ReceiveLists,
    SmallRings,
}

impl Departure {
    const ALL: [Self; 4] =
        [Self::DpmWindows, Self::LateCqDoorbell, Self::ReceiveLists, Self::SmallRings];

    fn name(self) -> &'static str {
        match self {
            Self::DpmWindows => "dpm-windows",
            Self::LateCqDoorbell => "late-cq-doorbell",
            Self::ReceiveLists => "receive-lists",
            Self::SmallRings => "small-rings",
        }
    }
}

/// The value of [`VARIABLE`] that turns these off.
pub fn names(departures: &[Departure]) -> String {
    departures.iter().map(|departure| departure.name()).collect::<Vec<_>>().join(",")
}

/// What a search found.
#[derive(Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "finding", rename_all = "snake_case")]
pub enum Finding {
    /// The check passes with this value of [`VARIABLE`], and with no shorter one.
    AtFault { setting: String },
    /// It fails with every departure off.
    NoDeparture,
    /// It passed even with every departure on again.
    NotRepeated,
}

/// Turns every departure off, and then each on again that `passes` can do with.
pub fn search(mut passes: impl FnMut(&[Departure]) -> Result<bool>) -> Result<Finding> {
    let mut off = Departure::ALL.to_vec();
    if !passes(&off)? {
        return Ok(Finding::NoDeparture);
    }
    for departure in Departure::ALL {
        let others: Vec<_> = off.iter().copied().filter(|&other| other != departure).collect();
        if passes(&others)? {
            off = others;
        }
    }
    Ok(if off.is_empty() {
        Finding::NotRepeated
    } else {
        Finding::AtFault { setting: names(&off) }
    })
}

impl Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::AtFault { setting } => write!(
                f,
                "This adapter dislikes one of the ways in which qedr-rs departs from stock. The \
                 check passes with this in\nthe environment, so give it to your programs, and \
                 please send us this report:\n\n  {VARIABLE}={setting}\n"
            ),
            Self::NoDeparture => write!(
                f,
                "It fails with {VARIABLE}=all too, so no departure from stock is at fault."
            ),
            Self::NotRepeated => write!(
                f,
                "The failure did not come again. If it does in your programs, try {VARIABLE}=all."
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Departure::*, *};

    #[test]
    fn the_search_finds_every_departure_at_fault_and_no_other() {
        let with = |guilty: &[Departure]| {
            search(|off| Ok(guilty.iter().all(|departure| off.contains(departure)))).unwrap()
        };
        let setting = "dpm-windows,small-rings".to_owned();
        assert_eq!(with(&[SmallRings, DpmWindows]), Finding::AtFault { setting });
        assert_eq!(with(&[]), Finding::NotRepeated);
        assert_eq!(search(|_| Ok(false)).unwrap(), Finding::NoDeparture);
    }
}
