//! The framing of a command: its header, its core part, and the driver's part after that.

use super::abi::{ExtendedHeader, Header};
use crate::bus::Process;
use crate::kernel::{decode, require};
use nix::errno::Errno::{EFAULT, EINVAL, ENOSPC, EOPNOTSUPP};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The flag of an extended command.
pub const EXTENDED: u32 = 1 << 31;

/// A command as it was written.
pub struct Command<'a> {
    process: Process,
    header: Header,
    body: &'a [u8],
}

/// A command taken apart, with room for a response of type `R`.
pub struct Parts<'a, R> {
    /// The driver's part of the request.
    driver: &'a [u8],
    process: Process,
    /// The address of the response.
    pub response: u64,
    core_length: usize,
    driver_length: usize,
    answer: std::marker::PhantomData<R>,
}

impl<'a> Command<'a> {
    /// Reads the header.
    pub fn new(process: Process, bytes: &'a [u8]) -> nix::Result<Self> {
        let (header, body) = Header::read_from_prefix(bytes).map_err(|_| EINVAL)?;
        require(header.command & !(EXTENDED | 0xff) == 0, EINVAL)?;
        Ok(Self { process, header, body })
    }

    /// The command's number, with [`EXTENDED`] if it is.
    pub fn code(&self) -> u32 {
        self.header.command
    }

    /// The core request, and the rest. A classic command with no response has an empty `R`.
    pub fn split<Q: FromBytes + IntoBytes, R>(&self) -> nix::Result<(Q, Parts<'a, R>)> {
        let [in_words, out_words] = [self.header.in_words, self.header.out_words].map(usize::from);
        let (request, driver, response, core_length, driver_length);
        if self.code() & EXTENDED == 0 {
            require(in_words * 4 == size_of::<Header>() + self.body.len(), EINVAL)?;
            let body;
            (response, body) = match size_of::<R>() {
                0 => (0, self.body),
                _ => u64::read_from_prefix(self.body).map_err(|_| ENOSPC)?,
            };
            (request, driver) = body.split_at_checked(size_of::<Q>()).ok_or(ENOSPC)?;
            core_length = size_of::<R>();
            driver_length = (out_words * 4).checked_sub(core_length).ok_or(ENOSPC)?;
        } else {
            let (extended, body) =
                ExtendedHeader::read_from_prefix(self.body).map_err(|_| EINVAL)?;
            let words = in_words + usize::from(extended.provider_in_words);
            require(words * 8 == body.len() && extended.reserved == 0, EINVAL)?;
            (request, driver) = body.split_at(in_words * 8);
            require(request.iter().skip(size_of::<Q>()).all(|&byte| byte == 0), EOPNOTSUPP)?;
            response = extended.response;
            core_length = out_words * 8;
            driver_length = usize::from(extended.provider_out_words) * 8;
        }
        let (process, answer) = (self.process, std::marker::PhantomData);
        Ok((
            decode(request),
            Parts { driver, process, response, core_length, driver_length, answer },
        ))
    }
}

impl<R: IntoBytes + Immutable> Parts<'_, R> {
    /// The driver's part of the request.
    pub fn driver_request<D: FromBytes + IntoBytes>(&self) -> D {
        decode(self.driver)
    }

    /// An extended response's `response_length`.
    pub fn response_length(&self) -> u32 {
        self.core_length.min(size_of::<R>()).try_into().unwrap_or(u32::MAX)
    }

    /// Writes the core response, and as much of the driver's as the caller has room for.
    pub fn respond_with(&self, core: &R, driver: &[u8]) -> nix::Result<()> {
        let mut bytes = core.as_bytes().to_vec();
        bytes.resize(self.core_length, 0);
        bytes.extend(driver.iter().take(self.driver_length));
        self.process.write(self.response, &bytes).map_err(|_| EFAULT)
    }

    /// Writes a response that has no driver part.
    pub fn respond(&self, core: &R) -> nix::Result<()> {
        self.respond_with(core, &[])
    }
}
