//! What is read without a lock: a CQ's head, and an object's count of users.

use crate::attention::{Attention, Reason};
use crate::cq_head::CqHead;
use crate::primitives::Arc;
use crate::users::Users;
use loom::cell::UnsafeCell;
use loom::thread;

#[test]
fn an_entry_is_given_back_only_once_it_has_been_read() {
    loom::model(|| {
        let shared = Arc::new((CqHead::default(), UnsafeCell::new(0)));
        let other = shared.clone();
        // Arming gives entries back, and the adapter then writes over them.
        let arm =
            thread::spawn(move || (other.0.consumed() == 1).then(|| other.1.with_mut(|_| ())));
        shared.1.with(|_| ());
        shared.0.set(32, 1, 1);
        arm.join().unwrap();
    });
}

#[test]
fn a_poll_that_finds_the_ring_emptied_by_a_purge_sees_the_backlog() {
    loom::model(|| {
        let shared = Arc::new((CqHead::default(), Attention::default()));
        shared.0.set(32, 1, 0);
        let other = shared.clone();
        let purge = thread::spawn(move || {
            other.1.raise(Reason::Backlog);
            other.0.set(64, 0, 1);
        });
        let next = shared.0.next();
        assert!(next == (32, 1) || next == (64, 0) && shared.1.is_needed());
        purge.join().unwrap();
    });
}

#[test]
fn an_object_is_freed_only_after_all_that_its_user_did() {
    loom::model(|| {
        let (users, object) =
            (&*Box::leak(Box::new(Users::default())), Arc::new(UnsafeCell::new(0)));
        let (held, shared) = (users.add(), object.clone());
        let user = thread::spawn(move || {
            shared.with(|_| ());
            drop(held);
        });
        if users.are_gone() {
            object.with_mut(|_| ());
        }
        user.join().unwrap();
        assert!(users.are_gone());
    });
}
