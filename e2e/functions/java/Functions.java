import com.google.gson.reflect.TypeToken;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import org.apache.flink.statefun.sdk.java.Address;
import org.apache.flink.statefun.sdk.java.Context;
import org.apache.flink.statefun.sdk.java.StatefulFunctions;
import org.apache.flink.statefun.sdk.java.TypeName;
import org.apache.flink.statefun.sdk.java.ValueSpec;
import org.apache.flink.statefun.sdk.java.message.EgressMessageBuilder;
import org.apache.flink.statefun.sdk.java.message.Message;
import org.apache.flink.statefun.sdk.java.types.Type;
import org.apache.flink.statefun.sdk.java.types.Types;

/** The functions that ../functions.go describes. A field that the JSON leaves out is null or zero. */
final class Functions {
  record Unset() {}

  record Presence(boolean afterWrite, boolean afterCall, boolean forever) {}

  record Script(String note, List<Step> steps) {}

  record Step(Send send, String cancel, String answer, EgressRecord publish, String fail) {}

  record Send(String function, String id, Script script, long delayMillis, String token) {}

  record EgressRecord(String topic, String payload) {}

  record Entry(String note, String self, String caller, long unixMilli) {}

  record Parcel(String stream, int number, List<Hop> route, int ballast, String padding) {}

  record Hop(String id, long delayMillis) {}

  static final String ACTOR = "e2e/actor";
  static final Type<Script> SCRIPT = Json.type("e2e/Script", Script.class);

  private static final String LEDGER = "e2e/ledger";
  private static final TypeName PLAYGROUND = TypeName.typeNameFromString("io.statefun.playground/egress");
  private static final Duration TTL = Duration.ofMillis(1500);

  private static final Type<Unset> UNSET = Json.type("e2e/Unset", Unset.class);
  private static final Type<Presence> PRESENCE = Json.type("e2e/Presence", Presence.class);
  private static final Type<Parcel> PARCEL = Json.type("e2e/Parcel", Parcel.class);
  private static final Type<EgressRecord> RECORD = Json.type("io.statefun.playground/EgressRecord", EgressRecord.class);

  private static final ValueSpec<Integer> COUNT = ValueSpec.named("count").withIntType();
  private static final ValueSpec<String> LAST = ValueSpec.named("last").withUtf8StringType();
  private static final List<ValueSpec<?>> SWAP_STATES =
      List.of(
          ValueSpec.named("bool").withBooleanType(),
          ValueSpec.named("int").withIntType(),
          ValueSpec.named("float").withFloatType(),
          ValueSpec.named("string").withUtf8StringType());
  private static final ValueSpec<Boolean> AFTER_WRITE = ValueSpec.named("after_write").thatExpireAfterWrite(TTL).withBooleanType();
  private static final ValueSpec<Boolean> AFTER_CALL = ValueSpec.named("after_call").thatExpiresAfterCall(TTL).withBooleanType();
  private static final ValueSpec<Boolean> FOREVER = ValueSpec.named("forever").withBooleanType();
  private static final ValueSpec<List<Entry>> JOURNAL =
      ValueSpec.named("journal").withCustomType(Json.type("e2e/Journal", new TypeToken<List<Entry>>() {}));
  private static final ValueSpec<Map<String, List<int[]>>> RECEIPTS =
      ValueSpec.named("receipts").withCustomType(Json.type("e2e/Receipts", new TypeToken<Map<String, List<int[]>>>() {}));
  private static final ValueSpec<String> BALLAST = ValueSpec.named("ballast").withUtf8StringType();

  static void register(StatefulFunctions functions, boolean upgraded) {
    if (upgraded) {
      Sdk.bind(functions, "e2e/counter", Functions::upgradedCounter, List.of(COUNT, LAST));
    } else {
      Sdk.bind(functions, "e2e/counter", Functions::counter, List.of(COUNT));
    }
    Sdk.bind(functions, "e2e/swap", Functions::swap, SWAP_STATES);
    Sdk.bind(functions, "e2e/expiring", Functions::expiring, List.of(AFTER_WRITE, AFTER_CALL, FOREVER));
    Sdk.bind(functions, ACTOR, Functions::actor, List.of(JOURNAL));
    Sdk.bind(functions, LEDGER, Functions::ledger, List.of(RECEIPTS, BALLAST));
  }

  private static void counter(Context context, Message message) {
    int count = context.storage().get(COUNT).orElse(0) + 1;
    context.storage().set(COUNT, count);
    Sdk.reply(context, Types.integerType(), count);
  }

  private static void upgradedCounter(Context context, Message message) {
    context.storage().set(LAST, message.asUtf8String());
    counter(context, message);
  }

  private static void swap(Context context, Message message) {
    for (ValueSpec<?> state : SWAP_STATES) {
      if (message.is(state.type())) {
        replace(context, state, message);
        return;
      }
    }
    SWAP_STATES.forEach(context.storage()::remove);
    Sdk.reply(context, UNSET, new Unset());
  }

  private static <T> void replace(Context context, ValueSpec<T> state, Message message) {
    var previous = context.storage().get(state);
    if (previous.isPresent()) {
      Sdk.reply(context, state.type(), previous.get());
    } else {
      Sdk.reply(context, UNSET, new Unset());
    }
    context.storage().set(state, message.as(state.type()));
  }

  private static void expiring(Context context, Message message) {
    var storage = context.storage();
    if (message.asUtf8String().equals("write")) {
      List.of(AFTER_WRITE, AFTER_CALL, FOREVER).forEach(state -> storage.set(state, true));
    }
    var presence =
        new Presence(storage.get(AFTER_WRITE).orElse(false), storage.get(AFTER_CALL).orElse(false), storage.get(FOREVER).orElse(false));
    Sdk.reply(context, PRESENCE, presence);
  }

  private static String path(Address address) {
    return address.type().asTypeNameString() + "/" + address.id();
  }

  private static void actor(Context context, Message message) {
    Script script = message.as(SCRIPT);
    List<Entry> journal = context.storage().get(JOURNAL).orElseGet(ArrayList::new);
    String caller = context.caller().map(Functions::path).orElse("");
    journal.add(new Entry(script.note(), path(context.self()), caller, System.currentTimeMillis()));
    context.storage().set(JOURNAL, journal);

    for (Step step : Objects.requireNonNullElse(script.steps(), List.<Step>of())) {
      if (step.send() != null) {
        send(context, step.send());
      } else if (step.cancel() != null) {
        context.cancelDelayedMessage(step.cancel());
      } else if (step.answer() != null) {
        Sdk.reply(context, Types.stringType(), step.answer());
      } else if (step.publish() != null) {
        context.send(EgressMessageBuilder.forEgress(PLAYGROUND).withCustomType(RECORD, step.publish()).build());
      } else {
        throw new IllegalStateException(step.fail());
      }
    }
  }

  private static void send(Context context, Send step) {
    Message message = Sdk.message(Sdk.address(Objects.requireNonNullElse(step.function(), ACTOR), step.id()), SCRIPT, step.script());
    if (step.token() != null) {
      context.sendAfter(Duration.ofMillis(step.delayMillis()), step.token(), message);
    } else {
      sendAfter(context, step.delayMillis(), message);
    }
  }

  private static void sendAfter(Context context, long delayMillis, Message message) {
    if (delayMillis > 0) {
      context.sendAfter(Duration.ofMillis(delayMillis), message);
    } else {
      context.send(message);
    }
  }

  private static void ledger(Context context, Message message) {
    Parcel parcel = message.as(PARCEL);
    var stored = context.storage().get(RECEIPTS);
    if (stored.isEmpty()) {
      context.storage().set(BALLAST, "x".repeat(parcel.ballast()));
    }
    var receipts = stored.orElseGet(HashMap::new);
    List<int[]> runs = receipts.computeIfAbsent(parcel.stream(), stream -> new ArrayList<>());
    int[] last = runs.isEmpty() ? null : runs.get(runs.size() - 1);
    if (last != null && last[1] == parcel.number() - 1) {
      last[1] = parcel.number();
    } else {
      runs.add(new int[] {parcel.number(), parcel.number()});
    }
    context.storage().set(RECEIPTS, receipts);

    List<Hop> route = parcel.route();
    if (route == null || route.isEmpty()) {
      return;
    }
    Hop hop = route.get(0);
    var onward = new Parcel(parcel.stream(), parcel.number(), route.subList(1, route.size()), parcel.ballast(), parcel.padding());
    sendAfter(context, hop.delayMillis(), Sdk.message(Sdk.address(LEDGER, hop.id()), PARCEL, onward));
  }
}
