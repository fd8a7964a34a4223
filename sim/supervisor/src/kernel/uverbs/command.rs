//! The framing of a command: its header, its core part, and the driver's part after that.

use super::abi::{
    IB_USER_VERBS_CMD_FLAG_EXTENDED as EXTENDED, Plain, ib_uverbs_cmd_hdr, ib_uverbs_ex_cmd_hdr,
};
use crate::bus::Process;
use crate::kernel::{decode, require};
use nix::errno::Errno::{EFAULT, EINVAL, ENOSPC, EOPNOTSUPP};
use zerocopy::{FromBytes, IntoBytes};

/// A command as it was written.
pub struct Command<'a> {
    process: Process,
    header: ib_uverbs_cmd_hdr,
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

fn split_off<T: Plain>(bytes: &[u8]) -> Option<(T, &[u8])> {
    bytes.split_at_checked(size_of::<T>()).map(|(first, rest)| (T::from_bytes(first), rest))
}

impl<'a> Command<'a> {
    /// Reads the header.
    pub fn new(process: Process, bytes: &'a [u8]) -> nix::Result<Self> {
        let (header, body) = split_off::<ib_uverbs_cmd_hdr>(bytes).ok_or(EINVAL)?;
        require(header.command & !(EXTENDED | 0xff) == 0, EINVAL)?;
        Ok(Self { process, header, body })
    }

    /// The command's number, with the flag of an extended command if it is one.
    pub fn code(&self) -> u32 {
        self.header.command
    }

    /// The core request, and the rest. A classic command with no response has an empty `R`.
    pub fn split<Q: Plain, R>(&self) -> nix::Result<(Q, Parts<'a, R>)> {
        let [in_words, out_words] = [self.header.in_words, self.header.out_words].map(usize::from);
        let (request, driver, response, core_length, driver_length);
        if self.code() & EXTENDED == 0 {
            require(in_words * 4 == size_of_val(&self.header) + self.body.len(), EINVAL)?;
            (request, driver) = self.body.split_at_checked(size_of::<Q>()).ok_or(ENOSPC)?;
            // A request that has a response begins with its address.
            response = u64::from_bytes(request);
            core_length = size_of::<R>();
            driver_length = (out_words * 4).checked_sub(core_length).ok_or(ENOSPC)?;
        } else {
            let (extended, body) = split_off::<ib_uverbs_ex_cmd_hdr>(self.body).ok_or(EINVAL)?;
            let words = in_words + usize::from(extended.provider_in_words);
            require(words * 8 == body.len() && extended.cmd_hdr_reserved == 0, EINVAL)?;
            (request, driver) = body.split_at(in_words * 8);
            require(request.iter().skip(size_of::<Q>()).all(|&byte| byte == 0), EOPNOTSUPP)?;
            response = extended.response;
            core_length = out_words * 8;
            driver_length = usize::from(extended.provider_out_words) * 8;
        }
        let (process, answer) = (self.process, std::marker::PhantomData);
        Ok((
            Q::from_bytes(request),
            Parts { driver, process, response, core_length, driver_length, answer },
        ))
    }
}

impl<R: Plain> Parts<'_, R> {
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
        let mut bytes = core.bytes().to_vec();
        bytes.resize(self.core_length, 0);
        bytes.extend(driver.iter().take(self.driver_length));
        self.process.write(self.response, &bytes).map_err(|_| EFAULT)
    }

    /// Writes a response that has no driver part.
    pub fn respond(&self, core: &R) -> nix::Result<()> {
        self.respond_with(core, &[])
    }
}
