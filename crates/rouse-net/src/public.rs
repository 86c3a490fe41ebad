//! Whether an address is on the public internet.

use std::{net::IpAddr, sync::LazyLock};

use http_acl::{HttpAcl, HttpAclBuilder};

static GLOBAL: LazyLock<HttpAcl> =
    LazyLock::new(|| HttpAclBuilder::new().ip_acl_default(true).build());

/// False for loopback, private, link-local and every other special address.
pub fn is_public(address: IpAddr) -> bool {
    // What `http_acl` misses: multicast, the old 6to4 relays, IPv6 outside global unicast, and
    // the newer documentation prefix.
    let unicast = match address {
        IpAddr::V4(v4) => !v4.is_multicast() && !matches!(v4.octets(), [192, 88, 99, _]),
        IpAddr::V6(v6) => match v6.segments() {
            [0x3fff, 0..0x1000, ..] => false,
            [first, ..] => (0x2000..0x4000).contains(&first),
        },
    };
    unicast && GLOBAL.is_ip_allowed(&address).is_allowed()
}
