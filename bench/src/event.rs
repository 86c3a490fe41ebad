//! The one kind of event: an order of 1 KiB, with a serial number to count it by.

use std::sync::LazyLock;

use memchr::memmem::Finder;
use serde_json::json;

pub(crate) const NAME: &str = "order.paid";

const BYTES: usize = 1024;
const SERIAL: &str = r#""serial":"#;

/// Everything in `data` after the serial number. It has about fifty values, because one long string
/// would be unrealistically fast to parse.
static REST: LazyLock<String> = LazyLock::new(|| {
    let item = |n: u32| json!({ "sku": format!("SKU-{n:06}"), "title": "Stoneware mug, 350 ml", "quantity": n, "price": 1250 });
    let mut data = json!({
        "shop": "acme",
        "currency": "EUR",
        "total": 187.5,
        "gift": false,
        "coupon": null,
        "customer": { "id": "cus_5b1e0c9a7f3d", "email": "buyer@example.com", "orders": 7 },
        "address": { "line": "12 Harbour Street", "city": "Rotterdam", "zip": "3011 AA", "country": "NL" },
        "items": Vec::from_iter((1..=6).map(item)),
        "tags": ["web", "returning", "express"],
        "note": "",
    });
    let room = BYTES - data.to_string().len() - SERIAL.len() - 7;
    data["note"] = String::from_iter("Leave it at the door. ".chars().cycle().take(room)).into();
    data.to_string().split_off(1)
});

pub(crate) fn data(serial: usize) -> String {
    format!("{{{SERIAL}{serial},{}", *REST)
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Ids {
    /// With a serial number, as a database gives
    Ordered,
    /// Random, as a UUID is
    Random,
    /// None, so that the server makes them
    None,
}

/// The JSON of one event to publish.
pub(crate) fn body(serial: usize, ids: Ids) -> String {
    let id = match ids {
        Ids::Ordered => format!(r#""eventId":"order-{serial}","#),
        Ids::Random => format!(r#""eventId":"{:032x}","#, fastrand::u128(..)),
        Ids::None => String::new(),
    };
    format!(r#"{{"name":"{NAME}",{id}"data":{}}}"#, data(serial))
}

/// The serial numbers in any text that holds whole events.
pub(crate) fn serials(text: &[u8]) -> impl Iterator<Item = usize> {
    static FINDER: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(SERIAL));
    FINDER.find_iter(text).map(|at| {
        let digits = text[at + SERIAL.len()..]
            .iter()
            .take_while(|it| it.is_ascii_digit());
        digits.fold(0, |serial, digit| serial * 10 + usize::from(digit - b'0'))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_is_a_kibibyte_and_gives_its_serial_back() {
        let text = body(123_456, Ids::Ordered);
        let event: serde_json::Value = serde_json::from_str(&text).unwrap();
        assert_eq!(event["data"].to_string().len(), BYTES);
        assert_eq!(
            Vec::from_iter(serials((text + &body(7, Ids::None)).as_bytes())),
            [123_456, 7]
        );
    }
}
