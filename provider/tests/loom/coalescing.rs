//! A doorbell that is held back is never forgotten.

use crate::pending::Pending;
use crate::primitives::Arc;
use loom::thread;

#[test]
fn the_newest_doorbell_is_rung_or_is_on_the_list() {
    loom::model(|| {
        let pending = Arc::new(Pending::default());
        assert!(pending.hold(1));
        pending.list(0);
        let other = pending.clone();
        let sweep = thread::spawn(move || other.unlist(0).then(|| other.take())?);
        let lists_again = pending.hold(2) && !pending.is_listed(0);
        let rung = sweep.join().unwrap();
        assert!(rung == Some(2) || lists_again && pending.take() == Some(2));
    });
}
