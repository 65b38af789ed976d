create table if not exists deliveries (
    id bigint generated always as identity primary key
);

-- The file, as it came. Jobs carry a range of these lines, not the data.
create table if not exists delivery_lines (
    delivery_id bigint references deliveries on delete cascade,
    line integer,
    sku text not null,
    name text not null,
    quantity text not null,
    price text not null,
    primary key (delivery_id, line)
);

-- What the chunks have imported, and nobody sees yet.
create table if not exists delivery_items (
    delivery_id bigint references deliveries on delete cascade,
    line integer,
    sku text not null,
    name text not null,
    quantity integer not null,
    price numeric(12, 2) not null,
    primary key (delivery_id, line)
);

create table if not exists products (
    sku text primary key,
    name text not null,
    stock bigint not null,
    price numeric(12, 2) not null
);
