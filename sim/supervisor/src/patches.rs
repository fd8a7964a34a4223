//! The names that the patched drivers list in sysfs, under `--kernel patched`.

/// In `/sys/class/infiniband/DEV/patches`.
pub const QEDR: &str = "\
    qp-late-failure qp-bad-rq ring-too-long cq-ring-too-short mr-partial-list mr-no-list \
    mr-unpinned mr-spare-list rejected-connection ring-no-record xrc-srq-undone srq-event-handle \
    largest-cq srq-sge-limit srq-too-many-sges srq-query srq-page-size srq-doorbell \
    kernel-srq-doorbell iwarp-cq-overflow iwarp-own-address cm-tos dma-buf no-spare-list \
    huge-pages last-wqe-event vlan-priority device-removal resource-details";

/// In `/sys/module/qed/parameters/patches`.
pub const QED: &str = "\
    fpdu-start mpa-queue-bad-segment fpdu-flush-buffer fpdu-length-wrap right-edge-once \
    mpa-queue-restart fpdu-oversized fpdu-header iwarp-start-endpoints iwarp-double-free \
    iwarp-stop-buffers listener-destroyed syn-lock syn-ip-version mpa-short-request \
    mpa-short-reply closed-endpoint iwarp-srq-event failed-transition busy-region \
    qp-number-across-reset xrc-qp-number udp-source-port counters";
