//! The ramrods that both protocols share: starting, regions, CQs and SRQs.

use super::events::NotificationQueue;
use super::{Call, Firmware};
use crate::memory::{self, PAGE_LOG, PHYSICAL};
use anyhow::Result;
use qedr_model::{CqParams, MrParams, Numbered, Region, SrqParams};

// Of `rdma_fw_return_code`.
const DEREGISTER_MR_BAD_STATE: u8 = 2;
const NIG_DRAIN_REQ: u8 = 4;

impl Firmware {
    /// Carries out `call` and returns its code, unless it is one of a single protocol's.
    pub(super) fn object_ramrod(&mut self, call: Call<'_>) -> Result<Option<u8>> {
        let (Call { adapter, message, .. }, fabric) = (call, &mut self.fabric);
        match message.head() {
            "func_init" => {
                let ring = call.ring("pbl_base_addr", "num_pbl_pages")?;
                let queue =
                    NotificationQueue { ring, index: message.get("sb_index")?, producer: 0 };
                self.events(adapter).notifications = Some(queue);
            }
            "func_close" => self.events(adapter).notifications = None,
            "register_mr" => {
                let params = region(call)?;
                fabric.number_next(adapter, Numbered::Region(message.get("itid")?))?;
                let tid = fabric.alloc_tid(adapter)?;
                fabric.register_tid(adapter, tid, params)?;
            }
            "deregister_mr" => return self.deregister(call).map(Some),
            "create_cq" => {
                let params = CqParams {
                    user: call.user()?,
                    handle: message.get("cq_handle")?,
                    capacity: message.get("max_cqes")?,
                    ring: call.ring("pbl_addr", "pbl_num_pages")?,
                };
                fabric.number_next(adapter, Numbered::Cq(call.cid()?))?;
                fabric.create_cq(params)?;
            }
            "destroy_cq" => {
                let notifications = fabric.destroy_cq(call.cq("cid")?)?;
                call.write("output_params_addr", &notifications.to_le_bytes())?;
            }
            "create_srq" => {
                let params = srq(call)?;
                fabric.number_next(adapter, Numbered::Srq(call.srq()?.id))?;
                fabric.create_srq(adapter, params)?;
            }
            "modify_srq" => fabric.set_srq_limit(call.srq()?, message.get("wqe_limit")?)?,
            "destroy_srq" => fabric.destroy_srq(call.srq()?)?,
            _ => return Ok(None),
        }
        Ok(Some(0))
    }

    fn deregister(&mut self, call: Call<'_>) -> Result<u8> {
        if let Some(fewer) = self.upsets.busy_region.checked_sub(1) {
            self.upsets.busy_region = fewer;
            return Ok(NIG_DRAIN_REQ);
        }
        let freed = self.fabric.free_tid(call.adapter, call.message.get("itid")?);
        Ok(freed.map_or(DEREGISTER_MR_BAD_STATE, |()| 0))
    }
}

fn region(call: Call<'_>) -> Result<MrParams> {
    let message = call.message;
    let iova: u64 = message.get("va")?;
    let memory = if message.flag("dma_mr")? {
        Region::contiguous(PHYSICAL, 0, call.memory.size())
    } else {
        let log = |field| anyhow::Ok(message.get::<u8>(field)? + PAGE_LOG);
        let table_log = message.flag("two_level_pbl")?.then_some(log("pbl_page_size_log")?);
        let page_log = log("page_size_log")?;
        let space = memory::page_list(message.get("pbl_base")?, page_log, table_log);
        let len = message.get::<u64>("length_hi")? << 32 | message.get::<u64>("length_lo")?;
        // The ramrod has no other word on where the region starts in its first page.
        Region::contiguous(space, iova % (1 << page_log), len)
    };
    let (key, pd) = (message.get("key")?, message.get("pd")?);
    Ok(MrParams { key, pd, access: call.access()?, iova, memory })
}

fn srq(call: Call<'_>) -> Result<SrqParams> {
    let message = call.message;
    let xrc = (message.get("xrc_domain")?, call.cq("xrc_srq_cq_cid")?);
    Ok(SrqParams {
        pd: message.get("pd_id")?,
        ring: call.ring("pbl_base_addr", "pages_in_srq_pbl")?,
        page_size: message.get("page_size")?,
        producers: Region::contiguous(PHYSICAL, message.get("producers_addr")?, 8),
        xrc: message.flag("xrc_flag")?.then_some(xrc),
    })
}
