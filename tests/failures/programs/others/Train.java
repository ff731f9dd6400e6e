public class Train {
    static double read(String text) {
        return Double.parseDouble(text);
    }

    public static void main(String[] args) {
        try {
            read("n/a");
        } catch (NumberFormatException error) {
            throw new IllegalStateException("cannot load the data", error);
        }
    }
}
