//! The columns of a log, and the names that they usually go by.

use crate::read::{Kind, Role};

pub const USER: Role = Role::new(
    "user",
    Kind::Text,
    &[
        "user userid uid 用户 用户id customer customerid custid customerno",
        "visitor visitorid member memberid buyer buyerid client clientid account accountid username reader readerid userpseudoid",
    ],
)
.required();

pub const ITEM: Role = Role::new(
    "item",
    Kind::Text,
    &[
        "itemid productid sku skuid iid movieid articleid stockcode goodsid isbn asin bookid songid trackid videoid newsid \
         contentid postid productcode itemcode 商品id",
        "item product movie article book song track video 商品",
        "brandid artistid",
    ],
)
.required();

pub const ACTION: Role = Role::new(
    "action",
    Kind::Text,
    &[
        "action actiontype eventtype eventname behavior behaviour behaviortype behaviourtype 行为 行为类型",
        "event interaction activity",
        "type",
    ],
);

pub const TIME: Role = Role::new(
    "time",
    Kind::Time,
    &[
        "timestamp ts datetime eventtime eventtimestamp eventts occurredat visitdatetime invoicedate ordertime actiontime \
         unixtime timestampms timestamputc eventtimeutc 时间 时间戳",
        "time createdat createtime created eventdate eventdateutc orderdate date 日期",
        "day dt",
    ],
);

pub const EVENT_ID: Role = Role::new("event_id", Kind::Text, &["eventid messageid"]).sparse();
pub const QUANTITY: Role = Role::new("quantity", Kind::Number, &["quantity qty 数量"]).sparse();
pub const RATING: Role = Role::new("rating", Kind::Number, &["rating stars bookrating 评分"]).sparse();

/// In the order of [`column`].
pub const LOG: [Role; 7] = [USER, ITEM, ACTION, TIME, EVENT_ID, QUANTITY, RATING];

/// A table of ratings is a log whose other columns say nothing, apart from which rating is the latest.
pub const RATINGS: [Role; 7] = [
    USER,
    ITEM,
    Role { usual: &[], ..ACTION },
    TIME,
    Role { usual: &[], ..EVENT_ID },
    Role { usual: &[], ..QUANTITY },
    Role {
        usual: &[
            "rating stars bookrating 评分",
            "score value weight count plays playcount confidence preference strength label",
        ],
        ..RATING
    },
];

/// The place of each role in a block of rows.
pub(super) mod column {
    pub const USER: usize = 0;
    pub const ITEM: usize = 1;
    pub const ACTION: usize = 2;
    pub const TIME: usize = 3;
    pub const EVENT_ID: usize = 4;
    pub const QUANTITY: usize = 5;
    pub const RATING: usize = 6;
}
