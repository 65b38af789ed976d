-- A worker's round trip: settle what has finished, confirm what is about to start, and reserve more.

-- Settles a worker's acknowledgements and other outcomes, and returns the ids whose tokens were stale.
-- `ack_compositions` are the compositions of the acknowledged jobs.
create function pgsquehub._settle_for_worker(
    ack_ids bigint[], ack_places tid[], ack_tokens bigint[], ack_compositions text[], outcomes json
) returns bigint[]
language plpgsql as $$
declare
    parsed pgsquehub._outcome[];
    ids bigint[];
    has_members boolean := false;
    settled bigint[];
    stale bigint[];
begin
    if outcomes is not null then
        select array_agg(o), array_agg(o.id) into parsed, ids
        from json_populate_recordset(null::pgsquehub._outcome, outcomes) o;
    end if;
    if ids is not null or ack_compositions is not null then
        has_members := pgsquehub._lock_compositions(ids, ack_compositions);
    end if;
    if ids is not null then
        settled := pgsquehub._settle(parsed, has_members);
        if cardinality(settled) < cardinality(ids) then
            stale := array(select unnest(ids) except all select unnest(settled));
        end if;
    end if;
    if ack_ids is not null then
        stale := stale || pgsquehub._acknowledge(ack_ids, ack_places, ack_tokens, has_members);
    end if;
    return stale;
end $$;

-- The fields that only a sweep's reply has, as JSON members with a trailing comma.
create function pgsquehub._sweep_fields(
    queues text[], found_jobs integer, max_jobs integer, may_recover boolean, retry_at timestamptz,
    began timestamptz, swept timestamptz
) returns text
language plpgsql as $$
declare
    wake_at timestamptz;
    idle_cost interval;
begin
    if found_jobs = 0 then
        wake_at := least(retry_at, pgsquehub._next_available_at(queues, may_recover, began));
        swept := clock_timestamp();
        idle_cost := case when pgsquehub.notify_mode() <> 'off' then swept - began end;
    elsif found_jobs < max_jobs then
        wake_at := least(retry_at, began + interval '20 ms'); -- a better estimate would delay the jobs found
    end if;
    return concat(
        '"restarts":', (select count from pgsquehub.queue_restarts), ',',
        '"sweep_cost":', date_part('epoch', swept - began), ',',
        '"idle_cost":' || date_part('epoch', idle_cost)::text || ',',
        '"wake_in":' || date_part('epoch', wake_at - began)::text || ','
    );
end $$;

-- The fields that few reservations have, as JSON members with a trailing comma. This function is PL/pgSQL,
-- and so not inlined, to spare all other reservations the cost of setting it up.
create function pgsquehub._rare_fields(
    id bigint, now timestamptz, unknown_since timestamptz, lost integer, unconfirmed_try integer,
    expires_at timestamptz, steps integer
) returns text
language plpgsql stable as $$
begin
    return concat(
        '"unknown_for":' || date_part('epoch', now - unknown_since)::text || ',',
        '"expires_in":' || date_part('epoch', expires_at - now)::text || ',',
        '"lost":' || lost::text || ',',
        '"unconfirmed_try":' || unconfirmed_try::text || ',',
        case when steps > 0 then
            concat('"step_count":', steps, ',"steps":', pgsquehub._list_steps(id, 0, 50, 16000, 0), ',')
        end
    );
end $$;

-- Makes the round trip. Without `cursors`, it sweeps `queues`. Callers name the arguments, so that more can
-- be added.
--
-- The first row's `head` sums up the call, as a JSON object. Each reserved job then has a row of its own,
-- whose `head` is [id, token, attempts, job, queue, extras, "", place]. The client puts the payload in place
-- of the "". It has its own column so that a large one is read only once, as it is sent.
create function pgsquehub._exchange(
    ack_ids bigint[] default null, ack_places tid[] default null, ack_tokens bigint[] default null,
    ack_compositions text[] default null, outcomes json default null,
    starting_ids bigint[] default null, starting_tokens bigint[] default null,
    queues text[] default null, cursors pgsquehub._cursor[] default null,
    max_jobs integer default 0, lease float8 default null, max_limited integer default 0,
    jobs_ahead integer default 0, max_bytes bigint default null, recover_until float8 default null,
    holder text default null, number integer default null
) returns table (head text, payload json)
language plpgsql
-- A worker has other jobs to run, so it must not wait long. It sets a blocked outcome aside, and sends it
-- later.
set lock_timeout = '500ms'
as $$
declare
    is_sweep constant boolean := cursors is null;
    now timestamptz;
    may_recover boolean;
    swept timestamptz;
    pick record;
    picked tid[] := '{}';
    turn_ids bigint[]; -- the jobs that go by their tenants' turns, sorted by id
    turns bigint[];    -- where each of those comes among them
    reserved_at timestamptz;
    until timestamptz;
begin
    -- `||` gives null if either side is null, and concat skips nulls. So a member with no value is left out.
    head := '{';
    if ack_ids is not null or outcomes is not null then
        head := concat(head, '"stale":' || to_json(
            pgsquehub._settle_for_worker(ack_ids, ack_places, ack_tokens, ack_compositions, outcomes)
        )::text || ',');
    end if;
    if starting_ids is not null then
        head := concat(
            head, '"unconfirmed":' || to_json(pgsquehub._confirm(starting_ids, starting_tokens))::text || ','
        );
    end if;

    if max_jobs > 0 then
        now := clock_timestamp();
        may_recover := pgsquehub._may_recover(recover_until);
        head := concat(head, '"lease_until":', date_part('epoch', now) + lease, ',');
        if is_sweep then
            queues := pgsquehub._queues_to_sweep(queues);
            cursors := pgsquehub._sweep(queues, greatest(max_jobs, 8), now);
            swept := clock_timestamp();
        end if;
        pick := pgsquehub._pick(cursors, max_jobs, max_limited, jobs_ahead, max_bytes, may_recover, now);
        picked := pick.picked;
        if pick.in_turn is not null then
            select array_agg(id), array_agg(turn) into turn_ids, turns
            from (select * from unnest(pick.in_turn) with ordinality listed (id, turn) order by id) sorted;
        end if;
        if pick.has_limited then
            head := head || '"has_limited":true,';
        end if;
        if is_sweep then
            cursors := pick.visited || cursors[coalesce(cardinality(pick.visited), 0) + 1:];
            head := head || pgsquehub._sweep_fields(
                queues, pick.jobs, max_jobs, may_recover, pick.retry_at, now, swept
            );
        else
            cursors := pick.visited;
            head := concat(head, '"wake_in":' || date_part('epoch', pick.retry_at - now)::text || ',');
        end if;
    end if;
    head := concat(head, '"cursors":', coalesce(to_json(cursors::text[]), '[]'), '}');
    return next;
    if picked = '{}' then
        return;
    end if;

    reserved_at := clock_timestamp();
    until := reserved_at + lease * interval '1 second';
    return query
    with taken as (
        update pgsquehub.queue_jobs j
        -- Tokens are random, so that none repeats even after a failover that loses commits.
        set token = 1 + (random() * 9e15)::bigint,
            lease_until = until,
            started_at = reserved_at,
            progress = null,
            attempts = attempts + 1,
            parked = false,
            holds_slot = limit_id is not null,
            worker = holder,
            exchange_number = number,
            ahead = holder is not null and (jobs_ahead > 0 or lost is not null)
        where ctid = any (picked)
        returning priority, due_at, id, j.payload, concat(
            '[', id, ',', token, ',', attempts, ',', to_json(job), ',"', queue, '",',
            case when num_nonnulls(options, composition_id, limit_id, unknown_since, lost, expires_at, steps) = 0
            then 'null' else concat(
                '{', '"options":' || options::text || ',',
                '"composition_id":"' || composition_id || '",',
                case when num_nonnulls(unknown_since, lost, expires_at, steps) > 0 then
                    pgsquehub._rare_fields(id, reserved_at, unknown_since, lost, unconfirmed_try, expires_at, steps)
                end,
                '"limited":', holds_slot::text, '}'
            ) end,
            ',"","', ctid, '"]'
        ) as head
    )
    select t.head, t.payload from taken t
    order by t.priority desc,
        case when pgsquehub._is_among(t.id, turn_ids) then turns[width_bucket(t.id, turn_ids)] end,
        t.due_at, t.id;
end $$;

call pgsquehub._pin_plans('pgsquehub._exchange');
