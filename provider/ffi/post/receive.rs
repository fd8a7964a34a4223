//! Reads an `ibv_recv_wr` into a QP's receive queue or an SRQ.

use super::{Form, Target};
use crate::error::{Errno, Result};
use crate::ffi::object::Live;
use crate::ffi::ud;
use crate::ffi::verb::array;
use crate::path::Path;
use crate::queue::rq::ReceiveQueue;
use crate::queue::srq::SharedQueue;
use crate::sync::lock::{Guard, Lock};
use rdma_core_sys::*;

macro_rules! receive_queue {
    ($queue:ty, |$owner:ident: $type:ty| $lock:expr $(, $more:item)*) => {
        impl Target for $queue {
            type Owner = $type;
            type Wr = ibv_recv_wr;
            type Added = ();

            $($more)*

            #[inline(always)]
            fn of(owner: Live<$type>) -> Option<&'static Lock<Self>> {
                let $owner = owner.body();
                $lock
            }

            #[inline(always)]
            fn inspect(wr: &ibv_recv_wr) -> (Form, *mut ibv_recv_wr) {
                (Form { count: wr.num_sge, inline: false, is_fixed: false }, wr.next)
            }

            #[inline(always)]
            unsafe fn add(&mut self, path: Path, wr: &ibv_recv_wr, form: Form) -> Result<()> {
                // SAFETY: the caller has promised that the list has this many SGEs.
                self.add(path, wr.wr_id, unsafe { array(wr.sg_list, form.count()?) })
            }

            #[inline(always)]
            fn submit(guard: Guard<Self>, (): ()) {
                guard.submit();
            }
        }
    };
}

receive_queue!(
    ReceiveQueue,
    |qp: ibv_qp| qp.rq(),
    #[inline(never)]
    unsafe fn post_in_software(
        qp: Live<ibv_qp>,
        first: &ibv_recv_wr,
    ) -> Result<(), (&ibv_recv_wr, Errno)> {
        // SAFETY: the caller's promise.
        unsafe { ud::post::receive(qp.body().ud().ok_or((first, Errno::INVALID))?, first) }
    },
    #[inline(always)]
    fn ring_for_each(&self) -> Option<fn(&Self)> {
        self.rings_for_each.then_some(Self::submit)
    }
);
receive_queue!(SharedQueue, |srq: ibv_srq| Some(&srq.queue));
