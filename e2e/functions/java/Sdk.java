import java.util.List;
import org.apache.flink.statefun.sdk.java.Address;
import org.apache.flink.statefun.sdk.java.Context;
import org.apache.flink.statefun.sdk.java.StatefulFunction;
import org.apache.flink.statefun.sdk.java.StatefulFunctionSpec;
import org.apache.flink.statefun.sdk.java.StatefulFunctions;
import org.apache.flink.statefun.sdk.java.TypeName;
import org.apache.flink.statefun.sdk.java.ValueSpec;
import org.apache.flink.statefun.sdk.java.message.Message;
import org.apache.flink.statefun.sdk.java.message.MessageBuilder;
import org.apache.flink.statefun.sdk.java.types.Type;

/** Short forms of the SDK's builders. */
final class Sdk {
  /** A function that has finished when it returns. */
  interface Body {
    void apply(Context context, Message message) throws Exception;
  }

  static void bind(StatefulFunctions functions, String typename, Body body, List<ValueSpec<?>> states) {
    StatefulFunction function =
        (context, message) -> {
          body.apply(context, message);
          return context.done();
        };
    var spec = StatefulFunctionSpec.builder(TypeName.typeNameFromString(typename)).withSupplier(() -> function);
    states.forEach(spec::withValueSpec);
    functions.withStatefulFunction(spec);
  }

  static Address address(String typename, String id) {
    return new Address(TypeName.typeNameFromString(typename), id);
  }

  static <T> Message message(Address target, Type<T> type, T value) {
    return MessageBuilder.forAddress(target).withCustomType(type, value).build();
  }

  static <T> void reply(Context context, Type<T> type, T value) {
    context.caller().ifPresent(caller -> context.send(message(caller, type, value)));
  }
}
