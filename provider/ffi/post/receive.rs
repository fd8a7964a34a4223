//! Reads an `ibv_recv_wr` into a QP's receive queue or an SRQ.

use super::{Form, Queue};
use crate::error::Result;
use crate::ffi::array;
use crate::ffi::object::body;
use crate::queue::receive::ReceiveQueue;
use crate::queue::shared::SharedQueue;
use crate::sync::lock::{Guard, Lock};
use crate::way::Way;
use rdma_core_sys::*;

macro_rules! receive_queue {
    ($queue:ty, |$owner:ident: $type:ty| $lock:expr) => {
        impl Queue for $queue {
            type Owner = $type;
            type Wr = ibv_recv_wr;
            type Added = ();

            #[inline(always)]
            unsafe fn of(owner: *mut $type) -> Option<&'static Lock<Self>> {
                // SAFETY: the caller's promise.
                let $owner = unsafe { body(owner) };
                $lock
            }

            #[inline(always)]
            fn inspect(wr: &ibv_recv_wr) -> (Form, *mut ibv_recv_wr) {
                (Form { count: wr.num_sge, inline: false, is_fixed: false }, wr.next)
            }

            #[inline(always)]
            unsafe fn add(&mut self, way: Way, wr: &ibv_recv_wr, form: Form) -> Result<()> {
                // SAFETY: the caller's promise.
                self.add(way, wr.wr_id, unsafe { array(wr.sg_list, form.count()?) })
            }

            #[inline(always)]
            fn submit(guard: Guard<Self>, (): ()) {
                guard.submit();
            }
        }
    };
}

receive_queue!(ReceiveQueue<'static>, |qp: ibv_qp| qp.receive.0.as_ref());
receive_queue!(SharedQueue, |srq: ibv_srq| Some(&srq.queue));
