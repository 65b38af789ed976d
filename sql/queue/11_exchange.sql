-- A binary search.
create function pgsquehub._is_among(token bigint, sorted bigint[]) returns boolean
language sql immutable
return token = sorted[width_bucket(token, sorted)];

-- A worker's round trip: settle what has finished, and reserve for the slots that this frees.
create function pgsquehub._exchange(
    ack_ids bigint[], ack_places tid[], ack_tokens bigint[], outcomes json, compositions text[],
    queues text[], max_jobs integer, lease float8, max_recovered integer, max_limited integer,
    cursors pgsquehub._cursor[]
) returns text
language plpgsql as $$
declare
    sweeping constant boolean := cursors is null and max_jobs > 0;
    parsed pgsquehub._outcome[];
    has_releases boolean;
    settled bigint[];
    stale bigint[];
    now timestamptz;
    reply record;
    wake_at timestamptz;
    restarts bigint;
    findings text;
begin
    if outcomes is not null then
        select array_agg(o), bool_or(o.action = 'release') into parsed, has_releases
        from json_populate_recordset(null::pgsquehub._outcome, outcomes) o;
        settled := pgsquehub._settle(parsed, compositions, has_releases);
        if cardinality(settled) < cardinality(parsed) then
            stale := array(select o.id from unnest(parsed) o except all select unnest(settled));
        end if;
    end if;

    -- With no composition, limit or result to account for, an acknowledgement is only a delete. Most rows
    -- are still where they were reserved, which spares the index; a renewal moves one.
    if ack_ids is not null then
        with gone as (
            delete from pgsquehub.queue_jobs
            where ctid = any (ack_places) and pgsquehub._is_among(token, ack_tokens)
            returning id
        )
        select array_agg(id) into settled from gone;
        if cardinality(settled) is distinct from cardinality(ack_ids) then
            with gone as (
                delete from pgsquehub.queue_jobs
                where id = any (ack_ids) and pgsquehub._is_among(token, ack_tokens)
                returning id
            )
            select stale || array(select unnest(ack_ids) except all (select unnest(settled) union all table gone))
            into stale;
        end if;
    end if;

    now := clock_timestamp();
    if sweeping then
        cursors := pgsquehub._sweep(queues, greatest(max_jobs, 8), now);
        select count into restarts from pgsquehub.queue_restarts;
    end if;
    reply := pgsquehub._reserve(
        cursors, max_jobs, lease * interval '1 second', max_recovered, max_limited, now
    );

    if sweeping then
        if reply.reserved = 0 then
            wake_at := least(reply.retry_at, pgsquehub._next_chance(queues, max_recovered > 0, now));
        elsif reply.reserved < max_jobs then
            wake_at := now + interval '20 ms'; -- working it out now would delay the jobs just found
        end if;
        findings := concat(
            '"restarts":', restarts, ',"seconds":', date_part('epoch', clock_timestamp() - now), ',',
            '"wake_in":' || date_part('epoch', wake_at - now)::text || ','
        );
    end if;

    return concat(
        '{', findings, '"cursor":' || to_json(reply.cursors::text)::text || ',',
        '"stale":[', array_to_string(stale, ','), '],"jobs":[', reply.heads, ']}',
        case when reply.reserved > 0 then chr(30) end
    ) || coalesce(reply.payloads, '');
end $$;

-- A row that someone else has locked is left for the next renewal, so this never waits.
create function pgsquehub._renew(
    ids bigint[], tokens bigint[], lease float8, out lost bigint[], out cancelled bigint[]
)
language plpgsql as $$
begin
    update pgsquehub.queue_jobs
    set lease_until = pgsquehub._due_at(lease, null)
    where id = any (array(
        select j.id from unnest(ids, tokens) held (id, token)
        join pgsquehub.queue_jobs j on j.id = any (array[held.id]) and j.token = any (array[held.token])
        for update of j skip locked
    ));

    select coalesce(array_agg(held.id) filter (where j.id is null), '{}'),
        coalesce(array_agg(held.id) filter (where j.cancel_requested), '{}')
    into lost, cancelled
    from unnest(ids, tokens) held (id, token)
    left join pgsquehub.queue_jobs j on j.id = any (array[held.id]) and j.token = any (array[held.token]);
end $$;

call pgsquehub._pin_plans('pgsquehub._exchange', 'pgsquehub._renew');
