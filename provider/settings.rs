//! The `QEDR_RS_*` variables that a context is opened with.

use crate::io::process;
use crate::log;
use qedr_telemetry::DEPARTURES;

/// A way in which the adapter sees something other than with stock libqedr, in [`DEPARTURES`]' order.
#[derive(Debug, Clone, Copy)]
pub enum Departure {
    DpmWindows,
    LateCqDoorbell,
    ReceiveLists,
    SmallRings,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Settings {
    pub coalesces: bool,
    /// A bit for each departure that is turned off.
    pub like_stock: u8,
}

impl Settings {
    /// A value that means nothing is reported whatever the log's level, and then ignored.
    pub fn from_environment() -> Self {
        let text = |name| process::variable(name).map_or(&[][..], |value| value.to_bytes());
        let complain = |variable, value: &[u8], allowed| {
            let value = value.escape_ascii();
            log::always(format_args!("ignoring \"{value}\" in {variable}, which takes {allowed}"));
        };
        Self::parse(text(c"QEDR_RS_COALESCE"), text(c"QEDR_RS_LIKE_STOCK"), complain)
    }

    fn parse(
        coalesce: &[u8],
        like_stock: &[u8],
        mut complain: impl FnMut(&'static str, &[u8], &'static str),
    ) -> Self {
        let mut settings = Self::default();
        match coalesce.trim_ascii() {
            b"" | b"0" => {}
            b"1" => settings.coalesces = true,
            other => complain("QEDR_RS_COALESCE", other, "0 or 1"),
        }
        let names = like_stock.split(|&byte| byte == b',' || byte.is_ascii_whitespace());
        for name in names.filter(|name| !name.is_empty()) {
            match DEPARTURES.iter().position(|known| known.as_bytes() == name) {
                Some(bit) => settings.like_stock |= 1 << bit,
                None if name == b"all" => settings.like_stock = (1 << DEPARTURES.len()) - 1,
                None => complain(
                    "QEDR_RS_LIKE_STOCK",
                    name,
                    "all, dpm-windows, late-cq-doorbell, receive-lists and small-rings",
                ),
            }
        }
        settings
    }

    pub fn allows(self, departure: Departure) -> bool {
        self.like_stock & 1 << departure as u8 == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(coalesce: &str, like_stock: &str) -> (bool, u8, Vec<String>) {
        let mut wrong = Vec::new();
        let complain = |_, value: &[u8], _| wrong.push(value.escape_ascii().to_string());
        let settings = Settings::parse(coalesce.as_bytes(), like_stock.as_bytes(), complain);
        (settings.coalesces, settings.like_stock, wrong)
    }

    #[test]
    fn lists_are_read_as_people_type_them() {
        assert_eq!(parse("", ""), (false, 0, vec![]));
        assert_eq!(parse("0", "all"), (false, 15, vec![]));
        assert_eq!(parse("1\r", "small-rings, dpm-windows,\r"), (true, 9, vec![]));
        assert_eq!(
            parse("yes", "receive-lists rings"),
            (false, 4, vec!["yes".into(), "rings".into()])
        );
    }
}
