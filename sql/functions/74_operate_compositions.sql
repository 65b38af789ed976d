-- Looking up, listing and pruning compositions.

create function pgsquehub.composition_status(id text) returns setof pgsquehub.compositions
language plpgsql as $$
begin
    return query select * from pgsquehub.compositions c where c.id = lower(btrim(composition_status.id));
end $$;

comment on function pgsquehub.composition_status is 'A composition''s state and counts; no row if unknown.';

-- Returns one page of a search, newest first, from after the composition that has `before_micros` and `before_id`.
-- `part` is the start of an id, or part of the first job's name. A page looks at a bounded number of compositions, so
-- it can be short and yet not be the last.
create function pgsquehub._list_compositions(
    states text[], only_kind text, part text, before_micros bigint, before_id text, max_found integer
) returns json
language plpgsql stable as $$
declare
    max_looked_at constant integer := 5000;
    before constant timestamptz :=
        coalesce(timestamptz 'epoch' + before_micros * interval '1 microsecond', 'infinity');
    candidate pgsquehub.compositions;
    first_job record;
    listed json[] := '{}';
    looked_at integer := 0;
    reached text;
begin
    part := lower(part collate "C");
    for candidate in
        select * from pgsquehub.compositions c
        where c.created_at <= before and (c.created_at < before or c.id < before_id)
        order by c.created_at desc, c.id desc limit max_looked_at
    loop
        looked_at := looked_at + 1;
        if (states is null or candidate.state = any (states)) and (only_kind is null or candidate.kind = only_kind) then
            select i.job, i.job_id into first_job from pgsquehub.queue_composition_items i
            where i.composition_id = candidate.id and i.kind = 'job' order by i.position limit 1;
            if part is null or starts_with(candidate.id, part)
                or strpos(lower(first_job.job collate "C"), part) > 0
            then
                listed := listed || json_build_object(
                    'status', candidate, 'first_job', first_job.job, 'first_job_id', first_job.job_id
                );
            end if;
        end if;
        if cardinality(listed) = max_found or looked_at = max_looked_at then
            reached := concat((extract(epoch from candidate.created_at) * 1000000)::bigint, '.', candidate.id);
            exit;
        end if;
    end loop;
    return json_build_object('found', listed, 'next_before', reached);
end $$;

-- Deletes finished compositions that the caller has locked.
create function pgsquehub._delete_compositions(ids text[]) returns void
language plpgsql as $$
begin
    delete from pgsquehub.queue_composition_items where composition_id = any (ids);
    delete from pgsquehub.queue_compositions where id = any (ids);
end $$;

create function pgsquehub._prune_compositions(before timestamptz, max_compositions integer) returns bigint
language plpgsql as $$
declare
    ids constant text[] := array(
        select id from pgsquehub.queue_compositions where finished_at <= before
        order by finished_at limit max_compositions
        for update skip locked
    );
begin
    perform pgsquehub._delete_compositions(ids);
    return cardinality(ids);
end $$;

create function pgsquehub.prune_compositions(hours float8 default 168) returns bigint
language sql
return pgsquehub._prune_compositions(pgsquehub._hours_ago(hours), null);

comment on function pgsquehub.prune_compositions is
    'Delete compositions that finished longer ago than this. Returns how many.';

call pgsquehub._pin_plans(
    'pgsquehub.composition_status', 'pgsquehub._list_compositions', 'pgsquehub._prune_compositions'
);
